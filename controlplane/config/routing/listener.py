"""Gateway listeners: the ports that gateways open, and how they terminate TLS.

A route table's name has a hash of its `Credential`'s repr, so renaming anything in one drains HTTPS connections.
"""

from collections.abc import Sequence
from enum import Enum, auto
from typing import NamedTuple

from controlplane.config.diagnostics import FieldPath, FieldRef
from controlplane.config.keys import GroupKind, ObjectKey
from controlplane.config.label_selector import LabelSelector
from controlplane.config.meta import Meta
from controlplane.model.names import host_covers
from controlplane.model.tls import ClientCheck, Handshake, KeyFiles, Roots
from controlplane.model.value import Value


class SecretName(NamedTuple):
    """Without a namespace, it is in the proxy's. Roots are looked for under the name plus `ROOTS_SUFFIX` first."""

    namespace: str
    name: str


class Mesh(Value, frozen=True):
    """Stands for the proxy's own certificate, or for the mesh's roots."""


class GrantedSecret(Value, frozen=True):
    """A Secret that an object of its namespace grants to the gateway. `scheme` begins its name in SDS.

    With an `account`, it is granted only to proxies that run as that.
    """

    scheme: str
    namespace: str
    name: str
    account: str = ""


class GrantedRoots(Value, frozen=True):
    """The CA bundles in ConfigMaps and Secrets that are granted to the gateway. `name` is that of their sum in SDS."""

    name: str
    sources: tuple[ObjectKey, ...]


class Credential(Value, frozen=True, cache_hash=True):
    """How a server terminates TLS. Without `roots`, it asks no client for a certificate."""

    certificates: tuple[SecretName | GrantedSecret | KeyFiles | Mesh, ...]
    roots: SecretName | GrantedRoots | Roots | Mesh | None = None
    clients: ClientCheck = ClientCheck()
    handshake: Handshake = Handshake()

    @property
    def is_in_files(self) -> bool:
        return all(isinstance(source, KeyFiles | Roots | None) for source in (*self.certificates, self.roots))

    def meets(self, other: "Credential") -> bool:
        """Whether every client that this lets in has done all that `other` asks."""
        if self is other:
            return True
        is_verified = other.roots is None or (self.roots, self.clients) == (other.roots, other.clients)
        return is_verified and self.handshake.is_within(other.handshake)


class ListenerHost(NamedTuple):
    """A host pattern, and the namespace (or `*`) whose route sets may use it."""

    namespace: str
    pattern: str


class Traffic(Enum):
    """Which of a route set's rules a listener obeys: `http`, `tcp` or `tls`. For UDP it is `tcp`.

    WITHHELD is for a broken listener that may have meant to verify its clients. No other may serve its hosts.
    """

    HTTP = auto()
    TCP = auto()
    PASSTHROUGH = auto()
    UDP = auto()
    WITHHELD = auto()


class AllowedRoutes(Value, frozen=True):
    """The route sets that may attach to a listener. With no selector, those of no namespace may."""

    kinds: tuple[GroupKind, ...]
    namespaces: LabelSelector | None


class GatewayListener(Value, frozen=True, cache_hash=True):
    """A port that a gateway opens for the route sets that name `parent`. `meta` and `path` say where it is written.

    `bind` is an IP address, `@NAME` for an abstract Unix socket, or nothing for every address.

    A listener with a `shared_table` is implicit: nobody declares it, and a front end opens it for its own route sets.
    All the implicit listeners on a port share that route table, whatever their certificates.

    One with `allowed` routes is isolated. It has one host pattern, and has every name for which that is the most
    specific on the port, even if no route set is for the name. Route sets ask for it by its `name` and port.
    """

    meta: Meta
    path: FieldPath
    parent: ObjectKey
    port: int
    hosts: tuple[ListenerHost, ...]
    traffic: Traffic
    credential: Credential | None = None
    bind: str = ""
    redirects_to_https: bool = False
    name: str = ""
    is_grpc_web: bool = False
    shared_table: str = ""
    allowed: AllowedRoutes | None = None

    @property
    def is_isolated(self) -> bool:
        return self.allowed is not None

    @property
    def routes_by_sni(self) -> bool:
        """Whether it obeys `tls` rules."""
        return self.traffic is Traffic.PASSTHROUGH or (
            self.is_isolated and self.traffic is Traffic.TCP and self.has_tls
        )

    @property
    def is_implicit(self) -> bool:
        return bool(self.shared_table)

    @property
    def has_tls(self) -> bool:
        return self.credential is not None or self.traffic is Traffic.PASSTHROUGH

    def source(self, *field: str) -> FieldRef:
        """Where the listener is written, or one of its fields. An implicit one has no fields."""
        return FieldRef(self.meta.key, self.path if self.is_implicit else (*self.path, *field))

    def admitted(self, namespace: str, hosts: Sequence[str]) -> tuple[str, ...]:
        """The names that both this listener and these hosts of a route set in this namespace stand for."""
        patterns = [host.pattern for host in self.hosts if host.namespace in ("*", namespace)]
        pairs = (pair for pattern in patterns for host in hosts for pair in ((pattern, host), (host, pattern)))
        return tuple(dict.fromkeys(inner for outer, inner in pairs if host_covers(outer, inner)))
