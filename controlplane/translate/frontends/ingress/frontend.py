"""Ingresses as the routing input, and as load balancers."""

from collections.abc import Iterable, Sequence

from controlplane.config.keys import INGRESS, SERVICE, ObjectKey
from controlplane.config.kubernetes.ingress import Ingress
from controlplane.config.routing.listener import GatewayListener
from controlplane.config.routing.route_set import BackendRef, HttpRule, RouteSet
from controlplane.incremental import Database
from controlplane.model.balancer import Balancer, ProviderName
from controlplane.model.value import Labels
from controlplane.translate.frontends import FrontEnd, RouteKind
from controlplane.translate.frontends.ingress import gateway, paths
from controlplane.translate.frontends.ingress.checks import check
from controlplane.translate.frontends.ingress.paths import HostGroup
from controlplane.translate.registry.workloads import GatewayWorkload, gateway_workload
from controlplane.translate.tables import INGRESSES, settings


class _Ingresses(RouteKind):
    serves_mesh = False

    def route_set(self, row: Ingress) -> RouteSet:
        hosts, namespace = gateway.hosts_of(row), row.meta.namespace
        return RouteSet(
            meta=row.meta,
            parents=(gateway.PARENT,),
            hosts=tuple(host or "*" for host in hosts),
            host_fields=tuple(map(row.host_field, hosts)),
            backend_refs=tuple(
                BackendRef((*backend.path, "service"), SERVICE.key(namespace, backend.service), backend.port)
                for backend in row.backends
            ),
        )

    def is_ours(self, db: Database, key: ObjectKey) -> bool:
        return gateway.is_for_gateway(db, key)

    def joined_rules(self, db: Database, host: str) -> Sequence[HttpRule]:
        return gateway.host_rules(db, "" if host == "*" else host)


class IngressFrontEnd(FrontEnd):
    route_kinds = (_Ingresses(INGRESS),)
    implicit_parents = (gateway.PARENT,)
    checks = {INGRESS: (check,)}

    def listeners(self, db: Database, namespace: str, labels: Labels) -> Iterable[GatewayListener]:
        return gateway.all_listeners(db) if gateway.serves_ingresses(db, namespace, labels) else ()

    def gateways(self, db: Database, parent: ObjectKey) -> list[GatewayWorkload]:
        if parent != gateway.PARENT:
            return []
        found = [gateway_workload(db, pod) for pod in gateway.gateway_pods(db)]
        return found or [GatewayWorkload(settings(db).namespace, gateway.SELECTOR)]

    def balanced_by(self, db: Database, provider: ProviderName) -> Iterable[ObjectKey]:
        return paths.ingresses_of(db, provider)

    def balancer(self, db: Database, key: ObjectKey) -> Balancer | None:
        ingress = db.get(INGRESSES, key)
        if ingress is None or (provider := paths.provider_of_class(db, ingress.class_name)) is None:
            return None
        routes = [
            route
            for host in ingress.hosts
            for route in paths.joined_paths(db, HostGroup.of(key, provider, host)).routes
            if provider is not ProviderName.GATEWAY or paths.ingress_of(route) == key
        ]
        return Balancer(
            kind="Ingress",
            namespace=key.namespace,
            name=key.name,
            provider=provider,
            hosts=ingress.hosts,
            routes=tuple(sorted(routes, key=lambda route: route.path.precedence)),
            fallback=paths.default_route(db, ingress),
            certificates=tuple(gateway.certificates(db, ingress)),
            refusal=ingress.refusal,
        )
