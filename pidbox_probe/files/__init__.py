"""Inputs and the recording: files to events, and events to a file."""
