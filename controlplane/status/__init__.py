"""Writes objects' status: whether each is accepted, whether what it names exists, and whether it is live."""
