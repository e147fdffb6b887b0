"""Istio's objects as the routing input. Their parsers do most of that, and what is left depends on other objects."""

from collections.abc import Iterator, Sequence

from controlplane.config.keys import DESTINATION_RULE, VIRTUAL_SERVICE, ObjectKey
from controlplane.config.routing.listener import GatewayListener
from controlplane.config.routing.route_set import HttpRule, RouteSet
from controlplane.incremental import Database, Index
from controlplane.model.value import Labels
from controlplane.translate.frontends import FrontEnd, RouteKind
from controlplane.translate.frontends.istio import delegation
from controlplane.translate.registry.workloads import GatewayWorkload, selected_gateways
from controlplane.translate.tables import GATEWAYS

_BY_SELECTOR = Index(GATEWAYS, lambda gateway: [(min(gateway.selector, default=None), gateway)])


class _VirtualServices(RouteKind):
    def http_rules(self, db: Database, route_set: RouteSet, host: str) -> Sequence[HttpRule]:
        return delegation.expanded(db, route_set)


class IstioFrontEnd(FrontEnd):
    route_kinds = (_VirtualServices(VIRTUAL_SERVICE),)
    policy_kinds = (DESTINATION_RULE,)
    checks = {VIRTUAL_SERVICE: (delegation.check,)}

    def listeners(self, db: Database, namespace: str, labels: Labels) -> Iterator[GatewayListener]:
        for label in (None, *labels):
            for gateway in db.find(_BY_SELECTOR, label):
                if gateway.selector <= labels:
                    yield from (*gateway.servers, *gateway.withheld)

    def gateways(self, db: Database, parent: ObjectKey) -> list[GatewayWorkload]:
        if (gateway := db.get(GATEWAYS, parent)) is None:
            return []
        return selected_gateways(db, gateway.selector) or [GatewayWorkload(parent.namespace, gateway.selector)]
