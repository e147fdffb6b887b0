"""Tells each Istio object whether it is accepted, whether what it names exists, and whether it is live."""
