"""The names and versions that the chart is written with."""

from controlplane import __version__

NAME = "meshctl"
NAMESPACE = "istio-system"
GATEWAY = "istio-ingressgateway"
GATEWAY_BESIDE_ISTIO = "meshctl-ingressgateway"
# Each has one template and one DaemonSet, and this section of the values.
ADD_ONS = {"capture": ("capture",), "haproxy": ("providers", "haproxy"), "node": ("providers", "node")}
ADD_ON_NAMESPACES = ("meshctl-capture", "meshctl-haproxy")
GATEWAY_COMPONENT = "gateway"
OPTIONAL_COMPONENTS = (GATEWAY_COMPONENT, *ADD_ONS)

IMAGE = f"meshctl:{__version__}"
TESTED_ENVOY = "1.40"
ENVOY_IMAGE = f"envoyproxy/envoy:v{TESTED_ENVOY}.2"

LEASES = (NAME, "meshctl-status")
VALUES_CONFIG_MAP = "meshctl-values"
CA_SECRET = "meshctl-ca"
ROOT_CONFIG_MAP = "meshctl-ca-root"
ROOT_KEY = "root-cert.pem"

INJECTION_LABEL = "meshctl.io/injection"
PROXY_LABEL = "meshctl.io/proxy"
OF_MANAGED_GATEWAYS = "meshctl.io/managed=gateway"  # Selects what the control plane makes for the Gateway API.
# The webhooks that claim nothing of Istio's.
WEBHOOKS_BESIDE_ISTIO = ("namespace.inject.meshctl.io", "namespace.validate.meshctl.io", "settings.validate.meshctl.io")
