"""Ports and addresses that proxies, capture rules and the control plane agree on."""

PROXY_ADMIN = 15000
OUTBOUND_CAPTURE = 15001
INBOUND_CAPTURE = 15006
XDS_PLAINTEXT = 15010
XDS_TLS = 15012
MONITORING = 15014
WEBHOOKS = 15017
PROXY_STATUS = 15020
PROXY_READINESS = 15021
PROXY_METRICS = 15090

# What the proxy answers by itself to anyone. These are not captured.
PROXY_PAGES = frozenset({PROXY_STATUS, PROXY_READINESS, PROXY_METRICS})
PROXY_OWN = PROXY_PAGES | {PROXY_ADMIN, OUTBOUND_CAPTURE, INBOUND_CAPTURE}
# A node's proxy shares the node's ports, and no script asks it for its status.
NODE_PROXY_OWN = PROXY_OWN - {PROXY_STATUS}

# A sidecar calls its application from these addresses, which is how the capture rules know to let it through.
INBOUND_SOURCE_V4 = "127.0.0.6"
INBOUND_SOURCE_V6 = "::6"
FIRST_UNPRIVILEGED = 1024
