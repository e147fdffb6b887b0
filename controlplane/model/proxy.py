"""Who a connected proxy is, what rules can tell about it, and the mesh's settings for every proxy."""

from typing import Literal

from msgspec.structs import replace

from controlplane.model.names import TRUST_DOMAIN, is_ipv6
from controlplane.model.telemetry import LogProvider, ProxyTelemetry
from controlplane.model.value import Labels, Nanoseconds, Value

ProxyRole = Literal["sidecar", "gateway", "node"]


class Proxy(Value, frozen=True, cache_hash=True):
    """An Envoy. One that has not proved who it is gets no keys, and so no TLS.

    One with a `node` serves that node's Services. The name is empty if a trace cannot tell which node it is.
    Only a proxy whose bootstrap asks for a runtime by xDS `has_runtime`.
    """

    name: str
    namespace: str
    addresses: tuple[str, ...]
    is_gateway: bool = False
    labels: Labels = frozenset()
    is_authenticated: bool = False
    trust_domain: str = TRUST_DOMAIN
    node: str | None = None
    has_runtime: bool = True

    @property
    def role(self) -> ProxyRole:
        return "gateway" if self.is_gateway else "sidecar" if self.node is None else "node"

    @property
    def has_ipv6(self) -> bool:
        return any(map(is_ipv6, self.addresses))

    @property
    def is_ipv6_only(self) -> bool:
        return self.has_ipv6 and all(map(is_ipv6, self.addresses))


class PodIdentity(Value, frozen=True):
    """The pod that Kubernetes says a token is bound to."""

    namespace: str
    name: str
    uid: str
    service_account: str


class Scope(Value, frozen=True, cache_hash=True):
    """All that rules can tell about a proxy, and no more, so that proxies which they treat alike share their config.

    `namespace` is empty unless a rule singles it out. `labels` are those that a rule selects by, and `place` those
    that a load balancer compares with its endpoints'. `picks` name the namespace to take a host from, where several
    define it. `has_keys` says that the proxy has proved who it is. `account` is the service account whose rights
    decide which Secrets it gets; it is empty if no rule names one for it, and None if it needs no rights.
    `headers` are its own values for the `ProxyHeaders` that shape routes and clusters. `client_certificates` are the
    Secrets that a gateway is granted to show its backends, each as a scheme in SDS, a namespace and a name.
    """

    namespace: str = ""
    labels: Labels = frozenset()
    picks: frozenset[tuple[str, str]] = frozenset()
    place: Labels = frozenset()
    is_gateway: bool = False
    has_keys: bool = False
    is_node: bool = False
    account: str | None = None
    is_ipv6_only: bool = False
    headers: frozenset[tuple[str, bool]] = frozenset()
    client_certificates: frozenset[tuple[str, str, str]] = frozenset()

    @property
    def is_set_apart(self) -> bool:
        """Whether any rule treats the proxy otherwise than it does everybody."""
        return bool(self.namespace or self.labels or self.picks or self.place or self.account)

    @property
    def anywhere(self) -> "Scope":
        return replace(self, place=frozenset()) if self.place else self


PUBLIC = Scope()
# Its callers may be anyone, so only the rules that are for everyone apply.
NODE = Scope(is_node=True)


_SECOND = 10**9
CertificateHeader = Literal["SANITIZE", "FORWARD_ONLY", "APPEND_FORWARD", "SANITIZE_SET", "ALWAYS_FORWARD_ONLY"]
PathNormalization = Literal["NONE", "BASE", "MERGE_SLASHES", "DECODE_AND_MERGE_SLASHES"]


class Topology(Value, frozen=True):
    """What a gateway believes of X-Forwarded-For and X-Forwarded-Client-Cert, and if a PROXY header comes first.

    With `is_unknown`, what was written cannot be read, and so the client's address cannot be told. With
    `follows_gateway`, a sidecar counts no proxies, and takes the address that a gateway passes on.
    """

    trusted_proxies: int = 0
    certificate_header: CertificateHeader = "SANITIZE_SET"
    expects_proxy_header: bool = False
    is_unknown: bool = False
    follows_gateway: bool = False


class CertificateDetails(Value, frozen=True):
    """Which parts of a client's certificate go into X-Forwarded-Client-Cert."""

    subject: bool = True
    cert: bool = False
    chain: bool = False
    dns: bool = True
    uri: bool = True


class ProxyHeaders(Value, frozen=True):
    """The headers that proxies add. With no `server`, the application's is kept. Certificates concern sidecars only."""

    certificate_header: CertificateHeader = "APPEND_FORWARD"
    certificate_details: CertificateDetails = CertificateDetails()
    request_id: bool = True
    server: str = ""
    attempt_count: bool = True
    debug: bool = True
    preserves_case: bool = False
    forwarded_host: bool = False
    forwarded_port: bool = False


HEADERS_OF_ROUTES = frozenset({"attempt_count", "forwarded_host"})
HEADERS_OF_CLUSTERS = frozenset({"preserves_case"})


class GatewayLimits(Value, frozen=True):
    """How much of a gateway one connection may hold, and for how long. A timeout of zero is none."""

    handshake_timeout: Nanoseconds = Nanoseconds(10 * _SECOND)
    request_headers_timeout: Nanoseconds = Nanoseconds(10 * _SECOND)
    # Longer than any load balancer's in front, which would send a request on a connection as it closes.
    idle_timeout: Nanoseconds = Nanoseconds(3600 * _SECOND)
    stream_idle_timeout: Nanoseconds = Nanoseconds(0)
    send_timeout: Nanoseconds = Nanoseconds(60 * _SECOND)
    max_request_headers_kb: int = 60
    max_request_headers_count: int = 100
    buffer_bytes: int = 32 * 2**10
    http2_max_concurrent_streams: int = 100
    http2_stream_window_bytes: int = 64 * 2**10
    http2_connection_window_bytes: int = 2**20


class ProxySettings(Value, frozen=True, cache_hash=True):
    """The settings that are the same in every listener of a proxy."""

    log_providers: tuple[LogProvider, ...] = ()
    telemetry: ProxyTelemetry = ProxyTelemetry()
    topology: Topology = Topology()
    gateway_limits: GatewayLimits = GatewayLimits()
    path_normalization: PathNormalization = "BASE"
    headers: ProxyHeaders = ProxyHeaders()
