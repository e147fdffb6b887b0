"""A port's protocol, and the ports that a pod serves."""

from collections.abc import Iterator

from controlplane.config.istio.sidecar import IngressListener, Sidecar
from controlplane.config.kubernetes.pod import Pod
from controlplane.config.kubernetes.protocol import Protocol
from controlplane.config.kubernetes.service import Service, ServicePort, declared_protocol
from controlplane.model import words
from controlplane.model.cluster import Cluster, DiscoveryType
from controlplane.model.names import inbound_cluster
from controlplane.model.proxy import Proxy
from controlplane.translate.frontends.istio.sidecars import sidecar_of
from controlplane.translate.proxies.scope import scope_of
from controlplane.translate.proxies.sidecar.inbound_ports import ServedPort, served_ports
from controlplane.translate.registry.workloads import TargetPort, exposed_ports
from controlplane.translate.security.mutual_tls import passes_through_sidecar, peer_modes
from meshctl.inputs.mesh import CompiledMesh
from meshctl.inputs.provenance import peer_mode_source, pod_source, policy_source, port_source
from meshctl.inputs.raw import at, text_at
from meshctl.tools.describe.policy import pool_setting
from meshctl.tools.describe.result import DEFAULT, Setting, written_or_default

_NAMES = {
    Protocol.HTTP1: "HTTP",
    Protocol.HTTP2: "HTTP/2",
    Protocol.GRPC_WEB: "gRPC-Web",
    Protocol.TLS: "TLS",
    Protocol.TCP: "TCP",
    Protocol.DETECTED: "detected",
}


def protocol_setting(mesh: CompiledMesh, service: Service, port: ServicePort) -> Setting:
    name, place = _NAMES[port.protocol], port_source(mesh, service, port.number)
    written = at(mesh.raw(place.key), *place.path)
    field = "protocol" if service.is_entry else "appProtocol" if text_at(written, "appProtocol") else "name"
    if declared_protocol(text_at(written, field)):
        return Setting("protocol", name, port_source(mesh, service, port.number, field), f"by its {field}")
    why = f"its {field} declares none" if port.protocol is Protocol.DETECTED else f"port {port.number} is never HTTP"
    return Setting("protocol", name, DEFAULT, why)


def pod_ports(mesh: CompiledMesh, pod: Pod, proxy: Proxy | None) -> Iterator[Setting]:
    exposed = exposed_ports(mesh.db, pod)
    if proxy is None or proxy.is_gateway:
        for each in exposed:
            yield _exposed(mesh, each)._replace(settings=(protocol_setting(mesh, each.service, each.port),))
        return
    sidecar = sidecar_of(mesh.db, proxy)
    served = {port.number: port for port in served_ports(mesh.db, proxy, Cluster("", DiscoveryType.NONE))}
    if sidecar:
        yield from (_ingress(mesh, pod, proxy, sidecar, each, served[each.port]) for each in sidecar.ingress)
    for each in exposed:
        port = served.get(each.target)
        if port and port.cluster.name == inbound_cluster(each.service.host, each.port.number, each.port.name):
            details = [protocol_setting(mesh, each.service, each.port), _mutual_tls(mesh, pod, proxy, each.target)]
            source = policy_source(mesh, scope_of(mesh.db, proxy), each.service, each.port.number, "", "pool")
            if sidecar and sidecar.inbound_pool:
                source = mesh.source(sidecar.meta.key, "spec", "inboundConnectionPool")
            pool = [pool_setting(mesh, port.cluster.pool, source)] if source else []
            yield _exposed(mesh, each)._replace(settings=(*details, *pool))
        else:
            why = f"port {each.target} is set up as above" if port else "passed on like any other port"
            yield _exposed(mesh, each)._replace(note=why)
    for number, _ in peer_modes(mesh.db, pod.key.namespace, pod.labels).by_port:
        if number not in served:
            yield Setting(str(number), "", settings=(_mutual_tls(mesh, pod, proxy, number),))
    yield Setting("any other", "", settings=(_mutual_tls(mesh, pod, proxy, 0),))


def _exposed(mesh: CompiledMesh, exposed: TargetPort) -> Setting:
    service, port, target = exposed
    source = port_source(mesh, service, port.number)
    return Setting(str(target), f"{words.short_host(service.host)}:{port.number}", source)


def _ingress(
    mesh: CompiledMesh, pod: Pod, proxy: Proxy, sidecar: Sidecar, ingress: IngressListener, port: ServedPort
) -> Setting:
    key, path = sidecar.meta.key, ("spec", "ingress", ingress.position)
    details = [
        Setting("protocol", _NAMES[port.protocol], written_or_default(mesh, key, *path, "port", "protocol")),
        _mutual_tls(mesh, pod, proxy, ingress.port),
    ]
    if ingress.has_tls:
        state = "terminated" if port.own_tls and port.own_tls.tls else "refused"
        details.append(Setting("TLS from outside", state, mesh.source(key, *path, "tls")))
    if ingress.pool or sidecar.inbound_pool:
        where = (*path, "connectionPool") if ingress.pool else ("spec", "inboundConnectionPool")
        details.append(pool_setting(mesh, port.cluster.pool, mesh.source(key, *where)))
    targets, number = port.cluster.targets, port.cluster.target_port
    target = f"{targets[0]}:{number}".removesuffix(":0") if targets else "the address that was called"
    return Setting(str(ingress.port), f"to {target}", mesh.source(key, *path), settings=tuple(details))


def _mutual_tls(mesh: CompiledMesh, pod: Pod, proxy: Proxy, port: int) -> Setting:
    """Port 0 is any that no policy names."""
    if port and pod.has_sidecar and not passes_through_sidecar(mesh.db, pod, port):
        source = pod_source(mesh, pod, "metadata", "annotations")
        return Setting("mutual TLS", "none", source, "the port bypasses the sidecar, and every policy")
    mode, note = peer_modes(mesh.db, pod.key.namespace, pod.labels).on(port), ""
    if not proxy.is_authenticated and mode != "DISABLE":
        note = "no certificate, so no caller" if mode == "STRICT" else "no certificate, so plaintext"
    return Setting("mutual TLS", mode, peer_mode_source(mesh, pod, port) or DEFAULT, note)
