"""What pidbox means: names, bodies, addressing and masking. No I/O and no clock."""
