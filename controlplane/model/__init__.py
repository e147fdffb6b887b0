"""Frozen values that say what proxies should do, in no API's terms. They refer to each other by name."""
