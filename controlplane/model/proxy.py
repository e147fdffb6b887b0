from controlplane.model.names import is_ipv6
from controlplane.model.value import Labels, Value


class Proxy(Value, frozen=True):
    """An Envoy, as it introduces itself."""

    name: str
    namespace: str
    addresses: tuple[str, ...]
    is_gateway: bool = False
    labels: Labels = frozenset()

    @property
    def has_ipv6(self) -> bool:
        return any(map(is_ipv6, self.addresses))
