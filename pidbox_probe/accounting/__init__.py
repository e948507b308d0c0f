"""Counts calls and events in bounded memory, and yields frozen snapshots of the counts."""
