"""What identifies an object: its API group, kind, namespace and name. A key is made from a kind, as `POD.key(...)`."""

from typing import NamedTuple

NETWORKING = "networking.istio.io"
SECURITY = "security.istio.io"
MESHCTL = "meshctl.io"
GATEWAY_API = "gateway.networking.k8s.io"


class GroupKind(NamedTuple):
    """A kind's full name. Two API groups may each have a kind of one name, as they do with `Gateway`."""

    group: str
    kind: str

    def key(self, namespace: str, name: str) -> "ObjectKey":
        # Keys are made on the hot path, and the class's own constructor would be a second Python call.
        return tuple.__new__(ObjectKey, (self.kind, namespace, name, self.group))


class ObjectKey(NamedTuple):
    """One object's identity. Users are not shown its group, so that comes last in the order of keys."""

    kind: str
    namespace: str
    name: str
    group: str

    @property
    def group_kind(self) -> GroupKind:
        return tuple.__new__(GroupKind, (self.group, self.kind))

    def is_a(self, kind: GroupKind) -> bool:
        return self.kind == kind.kind and self.group == kind.group

    def as_json(self) -> dict[str, str]:
        return {"kind": self.kind, "namespace": self.namespace, "name": self.name}

    def __str__(self) -> str:
        return f"{self.kind} {self.namespace}/{self.name}" if self.namespace else f"{self.kind} {self.name}"


CONFIG_MAP = GroupKind("", "ConfigMap")
ENDPOINTS = GroupKind("", "Endpoints")
NAMESPACE = GroupKind("", "Namespace")
NODE = GroupKind("", "Node")
POD = GroupKind("", "Pod")
SECRET = GroupKind("", "Secret")
SERVICE = GroupKind("", "Service")
SERVICE_ACCOUNT = GroupKind("", "ServiceAccount")
ACCESS_REVIEW = GroupKind("authorization.k8s.io", "SubjectAccessReview")
ENDPOINT_SLICE = GroupKind("discovery.k8s.io", "EndpointSlice")
INGRESS = GroupKind("networking.k8s.io", "Ingress")
INGRESS_CLASS = GroupKind("networking.k8s.io", "IngressClass")
NETWORK_POLICY = GroupKind("networking.k8s.io", "NetworkPolicy")

DESTINATION_RULE = GroupKind(NETWORKING, "DestinationRule")
ENVOY_FILTER = GroupKind(NETWORKING, "EnvoyFilter")
GATEWAY = GroupKind(NETWORKING, "Gateway")
TELEMETRY = GroupKind("telemetry.istio.io", "Telemetry")
PROXY_CONFIG = GroupKind(NETWORKING, "ProxyConfig")
SERVICE_ENTRY = GroupKind(NETWORKING, "ServiceEntry")
SIDECAR = GroupKind(NETWORKING, "Sidecar")
VIRTUAL_SERVICE = GroupKind(NETWORKING, "VirtualService")
WORKLOAD_ENTRY = GroupKind(NETWORKING, "WorkloadEntry")
AUTHORIZATION_POLICY = GroupKind(SECURITY, "AuthorizationPolicy")
PEER_AUTHENTICATION = GroupKind(SECURITY, "PeerAuthentication")
REQUEST_AUTHENTICATION = GroupKind(SECURITY, "RequestAuthentication")
RATE_LIMIT = GroupKind(MESHCTL, "RateLimit")

BACKEND_TLS_POLICY = GroupKind(GATEWAY_API, "BackendTLSPolicy")
GATEWAY_CLASS = GroupKind(GATEWAY_API, "GatewayClass")
GRPC_ROUTE = GroupKind(GATEWAY_API, "GRPCRoute")
HTTP_ROUTE = GroupKind(GATEWAY_API, "HTTPRoute")
KUBERNETES_GATEWAY = GroupKind(GATEWAY_API, "Gateway")
LISTENER_SET = GroupKind(GATEWAY_API, "ListenerSet")
REFERENCE_GRANT = GroupKind(GATEWAY_API, "ReferenceGrant")
TCP_ROUTE = GroupKind(GATEWAY_API, "TCPRoute")
TLS_ROUTE = GroupKind(GATEWAY_API, "TLSRoute")
UDP_ROUTE = GroupKind(GATEWAY_API, "UDPRoute")

# What a diagnostic is about when there is no object to name: a whole file, or one YAML document.
FILE = GroupKind(MESHCTL, "File")
DOCUMENT = GroupKind(MESHCTL, "Document")
