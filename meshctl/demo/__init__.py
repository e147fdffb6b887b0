"""A small mesh on one machine: a bookshop behind real Envoys, and a walk through the traffic rules."""
