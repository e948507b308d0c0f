"""Where a broker is, and how to connect to it. Shared by the taps and the inquiries."""
