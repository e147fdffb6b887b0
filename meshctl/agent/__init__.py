"""What a workload needs before its Envoy starts: the capture rules and the bootstrap."""
