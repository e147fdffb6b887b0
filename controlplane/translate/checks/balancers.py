"""What a load balancer provider cannot serve, and plain text that a STRICT backend will refuse."""

from controlplane.config.diagnostics import Code, FieldPath, Report
from controlplane.config.keys import POD
from controlplane.config.kubernetes.pod import Pod
from controlplane.config.kubernetes.service import AFFINITY_SECONDS, LABEL, Exposure, Service
from controlplane.config.routing.route_set import RouteSet
from controlplane.incremental import Database
from controlplane.model.balancer import Balancer, BalancerRoute, Pool, ProviderName
from controlplane.model.cluster import DiscoveryType, HashKey
from controlplane.model.names import outbound_cluster_host, outbound_of, url_host
from controlplane.model.proxy import NODE
from controlplane.translate.balancers import (
    MAX_EXTERNAL_SOCKETS,
    balancer_of,
    can_take,
    claims,
    external_addresses,
    owner_of,
    service_balancer,
)
from controlplane.translate.checks import hints
from controlplane.translate.proxies import node
from controlplane.translate.proxies.clusters import service_clusters
from controlplane.translate.proxies.node_destinations import is_allowed
from controlplane.translate.registry.endpoints import backends, usable_backends
from controlplane.translate.registry.network_policies import policy_on_endpoint
from controlplane.translate.registry.pools import policy_against, whole_pool
from controlplane.translate.registry.services import service_at
from controlplane.translate.security.policies import passes_through_sidecar, peer_modes
from controlplane.translate.tables import PODS, SERVICES

_NODE_PROXY = ProviderName.NODE
_BACK_TO_KUBE_PROXY = f"remove the label {LABEL}, or open the port to all in the policy"


def _check_plain_text_to(
    db: Database, provider: ProviderName, service: str, pod: Pod, port: int, path: FieldPath, report: Report
) -> None:
    if peer_modes(db, pod.key.namespace, pod.labels).on(port) == "STRICT" and passes_through_sidecar(db, pod, port):
        message = f"{provider} sends plain text, which the STRICT pods of {service} refuse"
        report.add(Code.TLS_MISMATCH, path, message, f"make their port {port} PERMISSIVE, or call from the mesh")


def _check_plain_text(db: Database, provider: ProviderName, pool: Pool, path: FieldPath, report: Report) -> None:
    for server in pool.servers:
        if pod := db.get(PODS, POD.key(report.subject.namespace, server.pod)):
            _check_plain_text_to(db, provider, pool.service, pod, server.port, path, report)


def _check_ovn(service: Service, exposure: Exposure, report: Report) -> None:
    if service.distribution and service.distribution.source.path[0] == "spec":
        message = f"{ProviderName.OVN} does not honour this, and uses the pods in every zone"
        report.add(Code.UNSUPPORTED_FIELD, service.distribution.source.path, message, f"use {ProviderName.NODE}")
    policies = {"internalTrafficPolicy": exposure.is_local_inside, "externalTrafficPolicy": exposure.is_local_outside}
    for name in (name for name, is_local in policies.items() if is_local):
        message = f"{ProviderName.OVN} does not honour Local, and uses every node's pods"
        report.add(Code.UNSUPPORTED_FIELD, ("spec", name), message, f"use {ProviderName.NODE}")
    if exposure.affinity_seconds not in (0, AFFINITY_SECONDS):
        message = f"{ProviderName.OVN} hashes the client's address, so its affinity has no timeout"
        report.add(
            Code.NO_EFFECT,
            ("spec", "sessionAffinityConfig", "clientIP", "timeoutSeconds"),
            message,
            "remove timeoutSeconds",
        )


def _check_cluster(db: Database, service: Service, name: str, path: FieldPath, report: Report) -> None:
    host = outbound_cluster_host(name)
    target, outbound = service_at(db, NODE, host), service_clusters(db, NODE, host).get(name)
    if not (target and outbound):
        return  # The rule that names it says so.
    cluster = node.node_clusters(db, host)[name]
    if cluster.discovery is DiscoveryType.NONE:
        message = f"{_NODE_PROXY} cannot send to {host}, and fails what would go there"
        report.add(Code.UNSUPPORTED_FIELD, path, message, node.NEEDS)
        return
    if outbound.tls and outbound.tls.mode == "ISTIO_MUTUAL":
        message = f"{_NODE_PROXY} has no certificate, and sends plain text to {host} although a rule says ISTIO_MUTUAL"
        report.add(Code.NO_EFFECT, path, message, "call from the mesh, or through a gateway")
    if service.has_client_affinity and cluster.balancer.hash_key not in (HashKey("peer"), HashKey("source-ip")):
        message = f"the load balancer of {host} does not keep a client on one pod"
        hint = "give it consistentHash with useSourceIp in a DestinationRule"
        report.add(Code.NO_EFFECT, ("spec", "sessionAffinity"), message, hint)
    for backend in usable_backends(backends(db, target), outbound.port, outbound.labels):
        pod, port = backend.workload, backend.endpoint.port
        if not is_allowed(db, backend.endpoint):
            message = f"{_NODE_PROXY} leaves out the endpoint {backend.endpoint.address} of {host}"
            hint = "an endpoint cannot be loopback, link-local, a Unix socket, or a Service's own address or node port"
            report.add(Code.UNSUPPORTED_FIELD, path, message, hint)
        elif policy := policy_on_endpoint(db, backend.endpoint.address, port):
            cost = f"it leaves out the endpoints of {host} that this selects"
            report.add(Code.REFUSED, path, f"{_NODE_PROXY} would get past {policy}, so {cost}", _BACK_TO_KUBE_PROXY)
        elif isinstance(pod, Pod):
            _check_plain_text_to(db, _NODE_PROXY, target.meta.name, pod, port, path, report)


def _check_node_proxy(db: Database, service: Service, exposure: Exposure, balancer: Balancer, report: Report) -> None:
    if balancer.refusal:
        message = f"{balancer.refusal}; its connections are refused"
        report.add(Code.REFUSED, ("metadata", "labels", LABEL), message, _BACK_TO_KUBE_PROXY)
    for frontend in balancer.frontends:
        path = ("spec", "ports", frontend.position)
        if frontend.transport != "TCP":
            message = f"{_NODE_PROXY} serves only TCP; the port is not served"
            report.add(Code.UNSUPPORTED_FIELD, (*path, "protocol"), message, f"use {ProviderName.OVN} or kube-proxy")
        elif node.is_proxys_own(db, frontend):
            message = f"port {frontend.port} of a node is its proxy's own, and is not served there"
            report.add(Code.RESERVED_PORT, path, message, "use another")
    if (port := exposure.health_port) and not node.is_free_for_health(db, port):
        message = f"port {port} is in use, and answers no health check"
        report.add(Code.CONFLICT, ("spec", "healthCheckNodePort"), message, "choose a free node port")
    listeners = node.node_listeners(db, service.meta.key)
    used = {(outbound_of(name), listener.position) for listener in listeners for name in listener.clusters}
    for name, position in used:
        _check_cluster(db, service, name, ("spec", "ports", position), report)


def check_service(db: Database, service: Service, report: Report) -> None:
    if service.exposure is None or (balancer := service_balancer(db, service.meta.key)) is None:
        return
    if not service.addresses:
        report.add(
            Code.NO_EFFECT,
            ("metadata", "labels", LABEL),
            "the Service has no cluster IP to balance",
            "remove the label, or give the Service a cluster IP",
        )
    for address in service.exposure.external_addresses:
        if service.addresses and not can_take(service, address):
            message = f"{address} is loopback, or of a family in which the Service has no cluster IP; it is not served"
            report.add(Code.NO_EFFECT, ("spec", "externalIPs"), message, "remove it, or add its family to ipFamilies")
    if balancer.provider is ProviderName.OVN:
        _check_ovn(service, service.exposure, report)
    elif balancer.provider is _NODE_PROXY:
        _check_node_proxy(db, service, service.exposure, balancer, report)
    if left_out := external_addresses(service, service.exposure)[1]:
        message = f"addresses times ports exceed {MAX_EXTERNAL_SOCKETS:,}; those from {left_out[0]} on are not served"
        report.add(Code.UNSUPPORTED_FIELD, ("spec", "externalIPs"), message, "split the Service")
    for claim in claims(service):
        if (owner := owner_of(db, claim)) != service.meta.key:
            where = f"{url_host(claim.address)}:{claim.number}" if claim.address else f"node port {claim.number}"
            report.add(
                Code.CONFLICT,
                ("spec", "ports", claim.port.position),
                f"{where} belongs to {owner}",
                "use another address or port",
            )
    for frontend in balancer.frontends:
        if frontend.transport == "TCP" and balancer.provider is not ProviderName.NODE:  # There, rules pick the pods.
            _check_plain_text(db, balancer.provider, frontend.pool, ("spec", "ports", frontend.position), report)


def _check_refusals(db: Database, provider: ProviderName, route: BalancerRoute, report: Report) -> None:
    if route.refusal:
        report.add(
            Code.REFUSED,
            route.field,
            f"{route.refusal}; these requests get 503",
            "name a Service of this namespace's pods, and restrict clients by an AuthorizationPolicy",
        )
    elif provider is ProviderName.HAPROXY and (pool := whole_pool(db, route)):
        for policy in filter(None, (policy_against(db, provider, server) for server in pool.servers)):
            reason = f"{provider} calls from the nodes, which {policy} does not admit"
            hint = f"admit the nodes' addresses with an ipBlock, or use {ProviderName.GATEWAY}"
            report.add(Code.REFUSED, route.field, f"{reason}; the pods it selects are left out", hint)


def check_routes(db: Database, route_set: RouteSet, report: Report) -> None:
    if not route_set.backend_refs or (balancer := balancer_of(db, report.subject)) is None:
        return
    for ref in route_set.backend_refs:
        if ref.service.name and db.get(SERVICES, ref.service) is None:
            host = route_set.meta.qualify(ref.service.name)
            hint = hints.for_namespace(db, report.subject.namespace, ref.service, host)
            message = f"there is no {ref.service}; its requests get 503"
            report.add(Code.MISSING_HOST, (*ref.path, "name"), message, hint, [ref.service])
    for route in (*balancer.routes, balancer.fallback):
        if route is None or route.owner != balancer.name:
            continue
        if not balancer.refusal:
            _check_refusals(db, balancer.provider, route, report)
        if route.pool and balancer.provider is not ProviderName.GATEWAY:
            _check_plain_text(db, balancer.provider, route.pool, route.field, report)
            if route.pool.external_name:
                message = f"{balancer.provider} does not follow an ExternalName; its requests get 503"
                report.add(Code.UNSUPPORTED_FIELD, route.field, message, f"use {ProviderName.GATEWAY}")
