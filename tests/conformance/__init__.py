"""The Gateway API's conformance suite, and what it needs from a cluster."""
