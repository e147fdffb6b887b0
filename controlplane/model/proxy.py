"""Who a connected proxy is."""

from typing import Literal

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
