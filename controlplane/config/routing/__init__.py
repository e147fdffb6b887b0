"""The routing input, in the terms of no API: route sets, gateway listeners and backend policies.

Each API's parsers and front end build these values, and every part of one says where it is written.
"""
