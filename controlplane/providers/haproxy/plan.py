"""What the leader and the agents tell each other. Decoding checks all text that goes into a config unescaped."""

from typing import Annotated

from msgspec import Meta

from controlplane.config.keys import INGRESS, ObjectKey
from controlplane.model.balancer import Balancer, PathMatch, Pool
from controlplane.model.tls import KeyPair
from controlplane.model.value import Value

Address = Annotated[str, Meta(pattern=r"\A[0-9a-f.:]+\Z")]
BackendName = Annotated[str, Meta(pattern=r"\A([-a-z0-9]+:[0-9]+)?\Z")]
Host = Annotated[str, Meta(pattern=r"\A(\*\.)?[-a-z0-9_.]*\Z")]


class VrrpMember(Value, frozen=True):
    """A node, and its own address on the network of the virtual one."""

    node: str
    address: Address


class Placement(Value, frozen=True):
    """Whose an address is, and which nodes serve it.

    A node that was replaced may only be cut off from the API server, and still hold the address. So it goes on getting
    advertisements, as one of `former`, and their `priority` is higher than the one that it knows.
    """

    namespace: str
    name: str
    address: Address
    router_id: int
    members: tuple[VrrpMember, ...] = ()
    former: tuple[Address, ...] = ()
    priority: int = 1

    @property
    def owner(self) -> ObjectKey:
        return INGRESS.key(self.namespace, self.name)


class HaproxyRoute(Value, frozen=True):
    """A host and path, and their backend. With no `backend`, it answers 503."""

    host: Host
    path: PathMatch
    backend: BackendName


class HaproxyBackend(Value, frozen=True):
    name: BackendName
    is_http2: bool


class HaproxyCertificate(Value, frozen=True):
    hosts: tuple[Host, ...]
    secret: Annotated[str, Meta(pattern=r"\A[-a-z0-9.]+\Z")]
    key_pair: KeyPair


class HaproxyRules(Value, frozen=True):
    """All that takes a reload to change. The first route that matches wins."""

    hosts: tuple[Host, ...]
    routes: tuple[HaproxyRoute, ...]
    fallback: BackendName | None
    backends: tuple[HaproxyBackend, ...]
    identities: tuple[HaproxyCertificate, ...]


class Routing(Value, frozen=True):
    """All that one HAProxy serves. `servers` are pairs of a backend and ADDRESS:PORT."""

    rules: HaproxyRules
    servers: tuple[tuple[BackendName, Address], ...]


class PlanProgress(Value, frozen=True):
    """Of one plan on one node. `digest` is that of the plan which runs, or else of the one that has the `problem`."""

    digest: str = ""
    problem: str = ""
    is_active: bool = False


class NodeReport(Value, frozen=True):
    """What an agent says of its node.

    `networks` are the node's own addresses, each with its prefix length. `plans` are by virtual address. `foreign` are
    single addresses that something else has put on the node.
    """

    networks: tuple[str, ...] = ()
    plans: dict[str, PlanProgress] = {}
    foreign: tuple[str, ...] = ()


def _backend(pool: Pool | None) -> str:
    return f"{pool.service}:{pool.port}" if pool else ""


def routing_of(balancer: Balancer, is_ipv6: bool) -> Routing:
    """Servers are of the virtual address's family, if the Service has any."""
    pools = balancer.pools
    rules = HaproxyRules(
        hosts=balancer.hosts,
        routes=tuple(
            HaproxyRoute(route.host, path, _backend(route.pool))
            for route in balancer.routes
            for path in route.path.spellings
        ),
        fallback=_backend(balancer.fallback.pool) if balancer.fallback else None,
        backends=tuple(HaproxyBackend(_backend(pool), pool.is_http2) for pool in pools),
        identities=tuple(
            HaproxyCertificate(certificate.hosts, certificate.secret, certificate.key_pair)
            for certificate in balancer.certificates
        ),
    )
    servers = (
        (_backend(pool), f"{member.address}:{member.port}")
        for pool in pools
        for member in pool.usable(is_ipv6) or pool.usable(not is_ipv6)
    )
    return Routing(rules, tuple(servers))
