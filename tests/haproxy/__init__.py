"""The provider meshctl.io/haproxy, with real HAProxy and keepalived on nodes that are network namespaces."""
