"""Where requests go, and how they are spread and limited. A cluster never holds a Service's endpoints."""

from enum import Enum, auto
from typing import Literal

from controlplane.model.value import Nanoseconds, Value


class Discovery(Enum):
    ENDPOINTS = auto()
    DNS = auto()
    REQUESTED_NAME = auto()
    ORIGINAL_DESTINATION = auto()
    LOCAL_APPLICATION = auto()
    NONE = auto()


class HttpVersion(Enum):
    HTTP1 = auto()
    HTTP2 = auto()
    SAME_AS_CLIENT = auto()


class Algorithm(Enum):
    LEAST_REQUEST = auto()
    ROUND_ROBIN = auto()
    RANDOM = auto()
    RING_HASH = auto()
    MAGLEV = auto()
    PASSTHROUGH = auto()


class HashKey(Value, frozen=True):
    """`peer` is the connection's address. `source-ip` is that too, unless a sidecar sees X-Forwarded-For."""

    source: Literal["peer", "source-ip", "header", "query", "cookie"]
    name: str = ""
    cookie_path: str = ""
    cookie_ttl: Nanoseconds | None = None


class LoadBalancer(Value, frozen=True):
    algorithm: Algorithm = Algorithm.LEAST_REQUEST
    hash_key: HashKey | None = None
    table_size: int | None = None


class Keepalive(Value, frozen=True):
    probes: int | None = None
    idle: Nanoseconds | None = None
    interval: Nanoseconds | None = None


class ConnectionPool(Value, frozen=True):
    max_connections: int | None = None
    max_pending_requests: int | None = None
    max_requests: int | None = None
    max_retries: int | None = None
    max_requests_per_connection: int | None = None
    max_concurrent_streams: int | None = None
    connect_timeout: Nanoseconds | None = None
    http_idle_timeout: Nanoseconds | None = None
    tcp_idle_timeout: Nanoseconds | None = None
    max_connection_duration: Nanoseconds | None = None
    keepalive: Keepalive | None = None
    http_version: HttpVersion | None = None


class OutlierDetection(Value, frozen=True):
    consecutive_5xx: int | None = None
    consecutive_gateway_errors: int | None = None
    consecutive_local_failures: int | None = None
    split_local_failures: bool = False
    interval: Nanoseconds | None = None
    base_ejection_time: Nanoseconds | None = None
    max_ejection_percent: int | None = None
    min_health_percent: int = 0


class Tunnel(Value, frozen=True):
    """TCP is carried to `target`, a host and port, inside an HTTP CONNECT or POST request to the cluster."""

    target: str
    uses_post: bool


class ClientTls(Value, frozen=True):
    """Mutual TLS to a server with one of these identities: always, or to the endpoints that are marked for it."""

    servers: tuple[str, ...]
    is_per_endpoint: bool


class Cluster(Value, frozen=True):
    """`targets` and `target_port` name the DNS host or the application. `sources` are addresses to call from."""

    name: str
    discovery: Discovery
    http_version: HttpVersion = HttpVersion.HTTP1
    balancer: LoadBalancer = LoadBalancer()
    pool: ConnectionPool = ConnectionPool()
    outliers: OutlierDetection | None = None
    targets: tuple[str, ...] = ()
    target_port: int = 0
    sources: tuple[str, ...] = ()
    tls: ClientTls | None = None
    tunnel: Tunnel | None = None


class Locality(Value, frozen=True, order=True):
    region: str = ""
    zone: str = ""
    subzone: str = ""


class Endpoint(Value, frozen=True, order=True):
    locality: Locality
    address: str
    port: int
    has_mutual_tls: bool = False
