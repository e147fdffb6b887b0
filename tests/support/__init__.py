"""Real Envoy and real Kubernetes, in namespaces that vanish with the test run."""

from pathlib import Path

ROOT = Path(__file__).parents[2]  # The top of the checkout.
