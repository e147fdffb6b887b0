"""RoutingTest documents: reading them, holding traces to them, and reporting."""
