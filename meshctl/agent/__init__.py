"""What runs beside a proxy: the capture rules and the bootstrap, for a pod or a node."""
