"""The xDS protocol, delta and state-of-the-world, as a state machine with no I/O."""
