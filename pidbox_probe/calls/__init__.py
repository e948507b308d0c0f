"""Events to calls: which messages belong together, and whom each command reached."""
