"""`meshctl trace` against real Envoys, on generated rules and requests."""
