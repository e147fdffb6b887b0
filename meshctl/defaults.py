"""The names and versions that manifests/ is written with."""

from controlplane import __version__

NAME = "meshctl"
NAMESPACE = "istio-system"
GATEWAY = "istio-ingressgateway"
GATEWAY_BESIDE_ISTIO = "meshctl-ingressgateway"
ADD_ONS = ("haproxy", "node")  # Each is a folder, with one DaemonSet.
GATEWAY_COMPONENT = "gateway"
OPTIONAL_COMPONENTS = (GATEWAY_COMPONENT, *ADD_ONS)

IMAGE = f"meshctl:{__version__}"
TESTED_ENVOY = "1.40"
ENVOY_IMAGE = f"envoyproxy/envoy:v{TESTED_ENVOY}.2"

LEASES = (NAME, "meshctl-status")
CA_SECRET = "meshctl-ca"
ROOT_CONFIG_MAP = "meshctl-ca-root"
ROOT_KEY = "root-cert.pem"

INJECTION_LABEL = "meshctl.io/injection"
PROXY_LABEL = "meshctl.io/proxy"
# The webhooks that claim nothing of Istio's.
WEBHOOKS_BESIDE_ISTIO = ("namespace.inject.meshctl.io", "namespace.validate.meshctl.io", "settings.validate.meshctl.io")
