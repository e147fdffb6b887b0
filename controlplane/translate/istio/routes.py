"""A VirtualService's HTTP rules to routes."""

from typing import NamedTuple

from controlplane.config.diagnostics import ObjectKey
from controlplane.config.service import Service
from controlplane.config.virtual_service import Destination, HttpRule, VirtualService
from controlplane.incremental import Database
from controlplane.model.cluster import HashKey
from controlplane.model.names import outbound_cluster
from controlplane.model.route import Forward, Respond, Retries, Route, Target
from controlplane.translate.istio.clusters import ANY_ENDPOINT, cluster_for
from controlplane.translate.kubernetes.services import clients_pick_endpoint, resolve

_BROKEN_RULE = Respond(500, "the routing rule for this request is invalid\n")


class Arrival(NamedTuple):
    """How a request reached the proxy. `called` is the host of the Service that the client itself connected to."""

    scope: str
    gateway: ObjectKey
    port: int
    called: str = ""


def destination_port(destination: Destination, service: Service | None, arrival_port: int) -> int:
    if destination.port:
        return destination.port
    return service.ports[0].number if service and len(service.ports) == 1 else arrival_port


def _hash_keys(db: Database, scope: str, host: str, port: int, subset: str = "") -> list[HashKey]:
    cluster = cluster_for(db, scope, host, port, subset)
    return [cluster.balancer.hash_key] if cluster and cluster.balancer.hash_key else []


def _action(db: Database, rule: HttpRule, arrival: Arrival) -> Forward | Respond:
    targets, hash_keys = [], []
    for destination in rule.destinations:
        if not destination.weight:
            continue
        service = resolve(db, destination.host)
        host, subset = service.host if service else destination.host, destination.subset
        port = destination_port(destination, service, arrival.port)
        if service and clients_pick_endpoint(service) and (host, port) != (arrival.called, arrival.port):
            subset = subset or ANY_ENDPOINT
        # Envoy answers 503 for a cluster that does not exist, for just that destination's share.
        targets.append(Target(outbound_cluster(host, port, subset), destination.weight, destination.headers))
        hash_keys += _hash_keys(db, arrival.scope, host, port, subset)
    if not targets:
        return _BROKEN_RULE
    return Forward(tuple(targets), rule.timeout, rule.retries, tuple(dict.fromkeys(hash_keys)))


def rule_routes(db: Database, virtual_service: VirtualService, arrival: Arrival) -> list[Route]:
    meta = virtual_service.meta
    origin = f"/apis/networking.istio.io/v1/namespaces/{meta.namespace}/virtual-service/{meta.name}"
    routes = []
    for rule in virtual_service.rules:
        action = _action(db, rule, arrival)
        for match in rule.matches:
            if match.port in (0, arrival.port) and (not match.gateways or arrival.gateway in match.gateways):
                name = ".".join(filter(None, (rule.name, match.name)))
                routes.append(Route(name, action, match.request, rule.headers, rule.delay, rule.abort, origin))
    return routes


def default_route(db: Database, scope: str, host: str, port: int) -> Route:
    targets = (Target(outbound_cluster(host, port)),)
    return Route("default", Forward(targets, None, Retries(), tuple(_hash_keys(db, scope, host, port))))
