"""The index of a recording, in SQLite. docs/index.md describes its tables.

The recording is the truth, and all here is worked out from it. Each module writes and reads the
tables of one subject. `indexer` feeds them all.
"""
