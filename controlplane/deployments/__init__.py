"""Gives each managed Gateway of the Gateway API its own proxies: a Deployment, a Service and an account."""
