"""The ways into the mesh: a gateway's listeners and what is on them, and the providers' load balancers."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from controlplane.config.diagnostics import FieldPath
from controlplane.config.keys import ObjectKey
from controlplane.config.kubernetes.node import Node
from controlplane.config.kubernetes.pod import Pod
from controlplane.config.routing.listener import Credential, GatewayListener
from controlplane.explain.routes import EffectiveRoute
from controlplane.incremental import Database
from controlplane.model.balancer import HTTP_PORT, Balancer, Frontend, ProviderName
from controlplane.model.listener import UdpListener
from controlplane.model.names import is_ipv6, most_specific_host
from controlplane.model.proxy import Proxy, Scope
from controlplane.model.tls import ServerTls
from controlplane.translate.balancers import balanced_objects, balancer_of, balancers, nodes
from controlplane.translate.frontends import BalancedKind
from controlplane.translate.proxies.gateway import gateway_key_of, terminations
from controlplane.translate.proxies.routes import http_route
from controlplane.translate.proxies.udp import udp_claims
from controlplane.translate.registry import workloads
from controlplane.translate.routing.inputs import BALANCED_KINDS, route_set_at
from controlplane.translate.routing.listeners import SniClaim, admitted_hosts, merged_listeners
from controlplane.translate.routing.selection import RouteContext, RuleMatch
from controlplane.translate.routing.virtual_hosts import joined_hosts
from controlplane.translate.security.certificates import termination
from controlplane.translate.tables import settings


class OpenListener(NamedTuple):
    """A listener, and the port of the pod that it is on. It is not open after all unless the pod `can_bind`."""

    port: int
    listener: GatewayListener
    can_bind: bool


def open_listeners(db: Database, proxy: Proxy) -> list[OpenListener]:
    gateway = gateway_key_of(db, proxy)
    ports = merged_listeners(db, gateway.workload).ports
    return [OpenListener(port.port, own, port.bind in gateway.binds) for port in ports for own in port.listeners]


def udp_ports(db: Database, proxy: Proxy) -> dict[int, tuple[UdpListener, SniClaim]]:
    """By the number that the listener is written with."""
    gateway = gateway_key_of(db, proxy)
    return {claim.listener.port: (socket, claim) for socket, claim in udp_claims(db, gateway)}


def listener_for(db: Database, proxy: Proxy, port: int, name: str) -> SniClaim | None:
    """The claim that has this SNI or host on a port of the pod, or else the first there."""
    ports = merged_listeners(db, gateway_key_of(db, proxy).workload).ports
    claims = [claim for own in ports if own.port == port for claim in own.claims]
    patterns = {
        pattern: claim
        for claim in reversed(claims)
        for pattern in ([claim.name] if claim.name != "*" else [host.pattern for host in claim.listener.hosts])
    }
    return patterns.get(most_specific_host(name, patterns) or "") or next(iter(claims), None)


def attached_hosts(db: Database, proxy: Proxy, listener: GatewayListener) -> dict[ObjectKey, list[str]]:
    """The route sets on a listener in order of precedence, each with its hosts there."""
    found = defaultdict(list)
    for host, attachment in admitted_hosts(db, proxy.namespace, listener):
        found[attachment.meta.key].append(host)
    return found


def served_tls(db: Database, proxy: Proxy, credential: Credential) -> ServerTls | str:
    """How the gateway terminates TLS with a credential, or why it cannot."""
    if (usable := terminations(db, gateway_key_of(db, proxy)).get(credential)) and usable.tls:
        return usable.tls
    return "; ".join(termination(db, proxy.namespace, credential).problems) or "this proxy is sent no keys"


def ingress_gateway(db: Database) -> Proxy:
    """A proxy like those of the gateway that is installed with the mesh."""
    labels = workloads.INGRESS_GATEWAY
    return Proxy("", settings(db).namespace, (), is_gateway=True, labels=labels, is_authenticated=True)


def is_ingress_gateway(db: Database, proxy: Proxy) -> bool:
    return workloads.is_ingress_gateway(db, proxy.namespace, workloads.pod_of(db, proxy).labels)


def implicit_hosts(db: Database) -> dict[str, list[ObjectKey]]:
    """The route sets on the ingress gateway's implicit listeners by host, the oldest first. "" is any other host."""
    found = (entry for kind in BALANCED_KINDS.values() for entry in joined_hosts(db, kind.parent).items())
    return {"" if host == "*" else host: [named.meta.key for named in attachments] for host, attachments in found}


def balanced_kind(key: ObjectKey) -> BalancedKind:
    return BALANCED_KINDS[key.group_kind]


def is_balanced(key: ObjectKey) -> bool:
    """Whether it is a route set of a kind that chooses a provider."""
    return key.group_kind in BALANCED_KINDS


def published_addresses(db: Database, key: ObjectKey) -> tuple[str, ...]:
    return balanced_objects(db)[key].reported.addresses


def refusal(db: Database, key: ObjectKey) -> str:
    """Why a route set's provider serves none of it. Empty if it is served, or has no provider."""
    return found.refusal if (found := balancer_of(db, key)) else ""


def host_field(db: Database, key: ObjectKey, host: str) -> FieldPath:
    routes = route_set_at(db, key)
    return dict(zip(routes.hosts, routes.host_fields, strict=True) if routes else ()).get(host or "*", ("spec",))


def balancer_routes(db: Database, key: ObjectKey, balancer: Balancer) -> Iterator[EffectiveRoute]:
    """A route set's own load balancer, in the terms of the routes that a gateway would have."""
    context = RouteContext(Scope(balancer.namespace), balanced_kind(key).parent, HTTP_PORT)
    for written in filter(None, (*balancer.routes, balancer.fallback)):
        rule = balanced_kind(key).rule_of(written)
        route = http_route(db, RuleMatch(rule, rule.matches[0], context))
        yield EffectiveRoute(written.host or "*", HTTP_PORT, route, rule.source)


class FrontendMatch(NamedTuple):
    """The frontend that takes a connection, and the node on which it does, if that can be told."""

    key: ObjectKey
    balancer: Balancer
    frontend: Frontend
    node: str


def load_balancers(db: Database, *providers: ProviderName) -> dict[ObjectKey, Balancer]:
    """Those of these providers, or of all: provider by provider, the oldest first."""
    return {key: balancer for name in providers or ProviderName for key, balancer in balancers(db, name).items()}


def _node_at(db: Database, address: str) -> Node | None:
    return next((node for node in nodes(db) if address in node.addresses), None)


def frontend_at(db: Database, address: str, port: int, source: str, pod: Pod | None) -> FrontendMatch | None:
    """For a TCP connection from `source`, which may be a `pod`'s. A Service's own address comes before a node port."""
    node, caller = _node_at(db, address), _node_at(db, source)
    own_node = pod.node if pod else caller.name if caller else ""
    matches = [
        FrontendMatch(key, balancer, frontend, node.name if node else own_node)
        for key, balancer in load_balancers(db).items()
        for frontend in balancer.frontends
        if (frontend.transport, frontend.port, frontend.is_ipv6) == ("TCP", port, is_ipv6(address))
        and (frontend.address == address if frontend.address else node)
    ]
    return min(matches, key=lambda match: match.frontend.kind == "node", default=None)
