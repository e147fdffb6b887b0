"""A front end for each API. It turns that API's objects into the routing input, and imports no other front end."""
