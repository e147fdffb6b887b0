"""Who a connected proxy is, and what rules can tell about it."""

from typing import Literal

from msgspec.structs import replace

from controlplane.model.names import TRUST_DOMAIN, is_ipv6
from controlplane.model.value import Labels, Value

ProxyRole = Literal["sidecar", "gateway", "node"]


class Proxy(Value, frozen=True, cache_hash=True):
    """An Envoy. One that has not proved who it is gets no keys, and so no TLS.

    One with a `node` serves that node's Services. The name is empty if a trace cannot tell which node it is.
    """

    name: str
    namespace: str
    addresses: tuple[str, ...]
    is_gateway: bool = False
    labels: Labels = frozenset()
    is_authenticated: bool = False
    trust_domain: str = TRUST_DOMAIN
    node: str | None = None

    @property
    def role(self) -> ProxyRole:
        return "gateway" if self.is_gateway else "sidecar" if self.node is None else "node"

    @property
    def has_ipv6(self) -> bool:
        return any(map(is_ipv6, self.addresses))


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
    """

    namespace: str = ""
    labels: Labels = frozenset()
    picks: frozenset[tuple[str, str]] = frozenset()
    place: Labels = frozenset()
    is_gateway: bool = False
    has_keys: bool = False
    is_node: bool = False
    account: str | None = None

    @property
    def anywhere(self) -> "Scope":
        return replace(self, place=frozenset()) if self.place else self


PUBLIC = Scope()
# Its callers may be anyone, so only the rules that are for everyone apply.
NODE = Scope(is_node=True)
