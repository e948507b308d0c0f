"""The HTTP side of `probe serve`. It only reads: nothing here can reach a broker."""
