"""Rendering only: snapshots and calls to text, JSON, a screen, a page or a table."""
