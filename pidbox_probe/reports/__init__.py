"""What follows from a snapshot or from the calls: a module for each kind of report."""
