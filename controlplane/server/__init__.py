"""The network side: ADS and introspection over gRPC, health and metrics over HTTP."""
