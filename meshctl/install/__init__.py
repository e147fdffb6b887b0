"""Putting meshctl into a cluster, and taking it out."""
