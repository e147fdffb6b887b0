"""Raw objects in, frozen typed inputs and diagnostics out. Nothing that leaves here can make Envoy object."""
