"""The only code that sends to a fleet: prove, ping and doctor. Read-only commands alone."""
