"""Turns an installation of Istio into the values of ours, and lists what has no match."""
