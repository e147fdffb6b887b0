"""What each kind of proxy does with the routing input and the registry."""
