"""Faults, tried on real Envoys under load."""
