"""What a running Envoy holds: reading it, showing it, and comparing it with what was sent."""
