"""Listeners and their filter chains: what happens to a connection."""

from enum import Enum, auto

from controlplane.model.auth_policy import AuthPolicy
from controlplane.model.cluster import Cluster, Tunnel
from controlplane.model.names import is_ipv6, is_loopback, is_socket_path
from controlplane.model.route import VirtualHost
from controlplane.model.telemetry import Mode
from controlplane.model.tls import ServerTls
from controlplane.model.value import Nanoseconds, Value

# How long a client may stay silent before we take it that the server speaks first.
DETECTION_TIMEOUT = Nanoseconds(10**9)


class ListenerRole(Enum):
    """What a listener is for. An OUTBOUND one is handed captured connections, and every other has its own socket."""

    OUTBOUND_CAPTURE = auto()
    OUTBOUND = auto()
    OUTBOUND_SOCKET = auto()
    INBOUND_CAPTURE = auto()
    INBOUND_SOCKET = auto()
    GATEWAY = auto()

    @property
    def is_inbound(self) -> bool:
        return self in (ListenerRole.INBOUND_CAPTURE, ListenerRole.INBOUND_SOCKET)

    @property
    def mode(self) -> Mode:
        return "server" if self.is_inbound else "client"


class DetectedProtocol(Enum):
    """What a client's first bytes look like. MESH is a sidecar's TLS; an application's own TLS is only ever ANY."""

    ANY = auto()
    HTTP = auto()
    PLAIN = auto()
    PLAIN_HTTP = auto()
    MESH = auto()
    MESH_TCP = auto()
    MESH_HTTP = auto()


class TcpProxy(Value, frozen=True):
    """A TCP proxy to `cluster`. With `weights`, connections are shared among those, of which `cluster` is the first.

    With a `lookup_port`, the cluster connects to that port of the client's SNI. `denies_being_http` is for a cluster
    whose mutual TLS would otherwise tell the server that HTTP is inside. `keeps_destination` is for a cluster that
    chooses its TLS by the address that the client called. One that `is_on_demand` asks for a cluster that it lacks.
    """

    cluster: str
    hash_source_ip: bool = False
    idle_timeout: Nanoseconds | None = None
    max_duration: Nanoseconds | None = None
    weights: tuple[tuple[str, int], ...] = ()
    tunnel: Tunnel | None = None
    lookup_port: int = 0
    denies_being_http: bool = False
    keeps_destination: bool = False
    is_on_demand: bool = False

    def clusters(self) -> tuple[str, ...]:
        return tuple(name for name, _ in self.weights) or (self.cluster,)


class HttpProxy(Value, frozen=True):
    """An HTTP connection manager. Its route table comes by RDS, unless `inline` holds the table's only host."""

    table: str
    inline: VirtualHost | None = None
    stat_prefix: str = ""
    translates_grpc_web: bool = False
    keeps_destination: bool = False
    is_on_demand: bool = False
    is_shared: bool = False  # Whether the table is that of all hosts on the port of a sidecar's listener.


class FilterChain(Value, frozen=True, cache_hash=True):
    """The filters for the connections that match its port, protocol, SNI and subnet.

    Policies apply only to a chain with an `auth_policy`. That holds just what must close connections if it changes.

    A chain for all other ports lists those that it does not take, so that it is drained when one of them gets chains of
    its own. Otherwise the connections that it holds to that port would escape the port's policies.

    What a chain that `looks_up_pods` passes through gets mutual TLS, if its address is that of a pod with a sidecar.
    """

    name: str
    handler: TcpProxy | HttpProxy
    port: int | None = None
    protocol: DetectedProtocol = DetectedProtocol.ANY
    tls: ServerTls | None = None
    server_name: str = "*"
    subnet: str = ""
    auth_policy: AuthPolicy | None = None
    excluded_ports: tuple[int, ...] = ()
    looks_up_pods: bool = False

    @property
    def has_mesh_tls(self) -> bool:
        return bool(self.tls and self.tls.client_trust_domains)

    @property
    def needs_client_hello(self) -> bool:
        resolves_sni = isinstance(self.handler, TcpProxy) and self.handler.lookup_port
        return bool(self.tls or self.server_name != "*" or resolves_sni)


class Listener(Value, frozen=True, cache_hash=True):
    """An Envoy listener. With no `detection_timeout`, protocol detection waits for the client's bytes for ever."""

    name: str
    role: ListenerRole
    addresses: tuple[str, ...]
    port: int
    chains: tuple[FilterChain, ...]
    detection_timeout: Nanoseconds | None = None
    uninspected_ports: tuple[int, ...] = ()
    reads_sni: bool = False


class UdpListener(Value, frozen=True):
    """A gateway's listener for UDP. Its rule is in its cluster's endpoints, so that an edit ends no session."""

    name: str
    addresses: tuple[str, ...]
    port: int
    cluster: Cluster


def any_address(ipv6: bool) -> tuple[str, ...]:
    return ("0.0.0.0", "::") if ipv6 else ("0.0.0.0",)


def sidecar_listener_name(address: str, port: int, has_socket: bool) -> str:
    """A name that tells if the listener has a socket: Envoy crashes if one that had none is updated to have one."""
    return address if is_socket_path(address) else f"{'socket_' if has_socket else ''}{address or '0.0.0.0'}_{port}"


def can_bind(address: str, own_addresses: tuple[str, ...]) -> bool:
    """Whether a proxy with these addresses can listen there. An empty `address` stands for all of them."""
    is_local = is_loopback(address) and (not is_ipv6(address) or any(map(is_ipv6, own_addresses)))
    return not address or is_local or is_socket_path(address) or address in own_addresses
