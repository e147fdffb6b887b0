"""`meshctl test`: reading RoutingTests, comparing traces with what they expect, and reporting."""
