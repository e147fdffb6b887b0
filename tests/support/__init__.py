"""Real Envoy and real Kubernetes, in namespaces that vanish with the test run."""
