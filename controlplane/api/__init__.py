"""Our own gRPC API. The `_pb2` files are generated from proto/ by `make generate`."""

INTROSPECTION = "meshctl.v1.Introspection"
