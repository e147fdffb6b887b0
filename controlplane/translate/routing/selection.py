"""Which rules apply to traffic that has reached a proxy, and which cluster each destination is for it."""

from typing import NamedTuple

from controlplane.config.keys import ObjectKey
from controlplane.config.routing.route_set import MatchContext
from controlplane.model.scope import Scope


class RouteContext(NamedTuple):
    """How traffic reached the proxy. `called` is the host of the Service that the client itself connected to."""

    scope: Scope
    gateway: ObjectKey
    port: int
    called: str = ""
    is_tls: bool = False

    def is_in(self, context: MatchContext) -> bool:
        return (
            context.port in (0, self.port)
            and (not context.gateways or self.gateway in context.gateways)
            and context.source_labels <= self.scope.labels
            and context.source_namespace in ("", self.scope.namespace)
        )
