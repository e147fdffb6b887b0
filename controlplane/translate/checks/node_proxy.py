"""What a node's Envoy cannot do for a Service that is handed to it."""

from controlplane.config.diagnostics import Code, FieldPath, Report
from controlplane.config.kubernetes.pod import Pod
from controlplane.config.kubernetes.service import LABEL, Service
from controlplane.incremental import Database
from controlplane.model.balancer import ProviderName
from controlplane.model.cluster import DiscoveryType, HashKey
from controlplane.model.names import outbound_cluster_host, outbound_of
from controlplane.model.scope import NODE
from controlplane.translate.balancers.services import service_balancer
from controlplane.translate.checks.balancers import check_plain_text_to
from controlplane.translate.proxies.clusters import service_clusters
from controlplane.translate.proxies.node.listeners import is_free_for_health, is_proxys_own, node_listeners
from controlplane.translate.proxies.node.upstreams import NEEDS, is_allowed, node_clusters
from controlplane.translate.registry.endpoints import backends, usable_backends
from controlplane.translate.registry.network_policies import policy_on_endpoint
from controlplane.translate.registry.services import service_at

_NAME = ProviderName.NODE
_BACK_TO_KUBE_PROXY = f"remove the label {LABEL}, or open the port to all in the policy"


def _check_cluster(db: Database, service: Service, name: str, path: FieldPath, report: Report) -> None:
    host = outbound_cluster_host(name)
    target, outbound = service_at(db, NODE, host), service_clusters(db, NODE, host).get(name)
    if not (target and outbound):
        return  # The rule that names it says so.
    cluster = node_clusters(db, host)[name]
    if cluster.discovery is DiscoveryType.NONE:
        message = f"{_NAME} cannot send to {host}, and fails what would go there"
        report.add(Code.UNSUPPORTED_FIELD, path, message, NEEDS)
        return
    if outbound.tls and outbound.tls.mode == "ISTIO_MUTUAL":
        message = f"{_NAME} has no certificate, and sends plain text to {host} although a rule says ISTIO_MUTUAL"
        report.add(Code.NO_EFFECT, path, message, "call from the mesh, or through a gateway")
    if service.has_client_affinity and cluster.balancer.hash_key not in (HashKey("peer"), HashKey("source-ip")):
        message = f"the load balancer of {host} does not keep a client on one pod"
        hint = "give it consistentHash with useSourceIp in a DestinationRule"
        report.add(Code.NO_EFFECT, ("spec", "sessionAffinity"), message, hint)
    for backend in usable_backends(backends(db, target), outbound.port, outbound.labels):
        pod, port = backend.workload, backend.endpoint.port
        if not is_allowed(db, backend.endpoint):
            message = f"{_NAME} leaves out the endpoint {backend.endpoint.address} of {host}"
            hint = "an endpoint cannot be loopback, link-local, a Unix socket, or a Service's own address or node port"
            report.add(Code.UNSUPPORTED_FIELD, path, message, hint)
        elif policy := policy_on_endpoint(db, backend.endpoint.address, port):
            message = f"{_NAME} would get past {policy}, so it leaves out the endpoints of {host} that this selects"
            report.add(Code.REFUSED, path, message, _BACK_TO_KUBE_PROXY)
        elif isinstance(pod, Pod):
            check_plain_text_to(db, _NAME, target.meta.name, pod, port, path, report)


def check_service(db: Database, service: Service, report: Report) -> None:
    if not (service.exposure and service.exposure.provider is _NAME):
        return
    balancer = service_balancer(db, service.meta.key)
    if balancer and balancer.refusal:
        message = f"{balancer.refusal}; its connections are refused"
        report.add(Code.REFUSED, ("metadata", "labels", LABEL), message, _BACK_TO_KUBE_PROXY)
    for frontend in balancer.frontends if balancer else ():
        path = ("spec", "ports", frontend.position)
        if frontend.transport != "TCP":
            message = f"{_NAME} serves only TCP; the port is not served"
            report.add(Code.UNSUPPORTED_FIELD, (*path, "protocol"), message, f"use {ProviderName.OVN} or kube-proxy")
        elif is_proxys_own(db, frontend):
            message = f"port {frontend.port} of a node is its proxy's own, and is not served there"
            report.add(Code.RESERVED_PORT, path, message, "use another")
    if (port := service.exposure.health_port) and not is_free_for_health(db, port):
        report.add(
            Code.CONFLICT, ("spec", "healthCheckNodePort"), f"port {port} is in use, and answers no health check"
        )
    used = {
        (outbound_of(name), listener.position)
        for listener in node_listeners(db, service.meta.key)
        for name in listener.clusters
    }
    for name, position in used:
        _check_cluster(db, service, name, ("spec", "ports", position), report)
