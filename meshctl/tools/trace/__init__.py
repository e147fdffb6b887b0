"""Follows one request through the config that each proxy on its way would be sent."""
