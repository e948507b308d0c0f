"""The tally, its snapshots, and what follows from them. One module a question."""
