"""A load balancer for a Service or an Ingress, in the terms of no provider, and the plan for a node's firewall."""

from collections.abc import Container
from enum import StrEnum
from typing import Literal

from controlplane.model.route import RequestMatch, TextMatch, escaped
from controlplane.model.tls import KeyPair
from controlplane.model.value import Value

HTTP_PORT, HTTPS_PORT = 80, 443
PLAN_TABLE = "node-plan"

Socket = tuple[str, int]
Transport = Literal["TCP", "UDP"]


class ProviderName(StrEnum):
    """A load balancer provider, as an IngressClass's controller or a Service's label names it."""

    GATEWAY = "meshctl.io/envoy"
    HAPROXY = "meshctl.io/haproxy"
    NODE = "meshctl-envoy"
    OVN = "meshctl-ovn"


class PoolMember(Value, frozen=True, order=True):
    """One endpoint of a pool, whose `pod` is in the balancer's namespace. One that drains still serves."""

    address: str
    port: int
    node: str = ""
    pod: str = ""
    is_draining: bool = False


class Pool(Value, frozen=True):
    """One port of a Service, and its servers of both address families."""

    service: str
    host: str
    port: int
    servers: tuple[PoolMember, ...] = ()
    is_http2: bool = False
    external_name: str = ""

    def usable(self, is_ipv6: bool, on_node: str | None = None) -> list[PoolMember]:
        """The ready servers. If there are none, those that drain, as with kube-proxy."""
        found = [
            server for server in self.servers if (":" in server.address) == is_ipv6 and on_node in (None, server.node)
        ]
        return [server for server in found if not server.is_draining] or found


class Frontend(Value, frozen=True):
    """Where a Service takes connections. A node port has no `address`, and is on every node's.

    One that `is_local` uses only the servers on the node that takes the connection. `position` is that of its port.
    """

    kind: Literal["cluster", "node", "external"]
    transport: Transport
    address: str
    port: int
    is_ipv6: bool
    pool: Pool
    is_local: bool
    position: int


class PathMatch(Value, frozen=True):
    """An Ingress path. `segments` is a prefix of whole segments, with no slash at its end. `prefix` ends anywhere."""

    kind: Literal["exact", "segments", "prefix"]
    text: str

    def matches(self, path: str) -> bool:
        if self.kind == "segments":
            return path == self.text or path.startswith(f"{self.text}/")
        return path == self.text if self.kind == "exact" else path.startswith(self.text)

    @property
    def as_request_match(self) -> RequestMatch:
        return RequestMatch(TextMatch(self.kind, self.text)) if self.text else RequestMatch()

    @property
    def escaped(self) -> "PathMatch":
        return PathMatch(self.kind, escaped(self.text))

    @property
    def spellings(self) -> tuple["PathMatch", ...]:
        """The path as written and as escaped, for a proxy that does not escape a request's path before it compares."""
        return tuple(dict.fromkeys((self, self.escaped)))

    @property
    def precedence(self) -> tuple[int, bool]:
        """A sort key: the lowest wins."""
        return -len(self.text), self.kind != "exact"


class BalancerRoute(Value, frozen=True):
    """One path of an Ingress, and its backend.

    `host` is empty for any, and a star in it stands for one label. With no `pool`, the route answers 503.

    It is written at `field` of the Ingress that `namespace` and `owner` name. `refusal` says why it has no pool, if
    that is because serving it would expose something.
    """

    host: str
    path: PathMatch
    pool: Pool | None
    field: tuple[str | int, ...]
    namespace: str
    owner: str
    refusal: str = ""


class Certificate(Value, frozen=True):
    """A TLS certificate of an Ingress. With no `hosts`, it is for those that have no other."""

    hosts: tuple[str, ...]
    secret: str
    key_pair: KeyPair
    position: int


class Balancer(Value, frozen=True):
    """The load balancer of one Service or Ingress.

    A Service has `frontends`. An Ingress has `routes`, in their order of precedence, and perhaps a `fallback`.

    `hosts` are all that its rules name, with or without paths. On an address of its own, `routes` has also those that
    other Ingresses of its namespace have for these hosts. Within `affinity_seconds` a client keeps its server.
    `refusal` says why none of it is served.
    """

    kind: Literal["Service", "Ingress"]
    namespace: str
    name: str
    provider: ProviderName
    frontends: tuple[Frontend, ...] = ()
    affinity_seconds: int = 0
    hosts: tuple[str, ...] = ()
    routes: tuple[BalancerRoute, ...] = ()
    fallback: BalancerRoute | None = None
    certificates: tuple[Certificate, ...] = ()
    refusal: str = ""

    @property
    def pools(self) -> list[Pool]:
        users: list[Frontend | BalancerRoute] = [*self.frontends, *self.routes, *filter(None, [self.fallback])]
        return list(dict.fromkeys(user.pool for user in users if user.pool))


def one_label_match(name: str, hosts: Container[str]) -> str:
    """The host that takes a request for this name, where a star stands for one label. Empty stands for any host."""
    first, dot, rest = name.partition(".")
    wildcard = f"*.{rest}" if first and dot else ""
    return next((host for host in (name, wildcard) if host in hosts), "")


class NodePlan(Value, frozen=True):
    """A node's firewall rules. Its Envoy is sent them as the answer of a route, where `meshctl node` asks.

    Connections to the `served` sockets go to Envoy, at the address of their family in `proxy`.
    """

    proxy: tuple[str, ...]
    served: tuple[Socket, ...]
    refused: tuple[Socket, ...]
