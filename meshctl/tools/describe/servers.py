"""A gateway's listeners as settings, each with its certificate and the route sets that are attached to it."""

from collections.abc import Iterator

from controlplane.config.routing.listener import GatewayListener, Traffic
from controlplane.explain.gateway_api import refused_listeners, served_gateways
from controlplane.explain.gateways import (
    OpenListener,
    attached_hosts,
    load_balancers,
    open_listeners,
    served_tls,
    udp_ports,
)
from controlplane.model.balancer import ProviderName
from controlplane.model.proxy import Proxy
from meshctl.inputs.mesh import CompiledMesh
from meshctl.tools.describe.result import Setting, written_or_default


def servers(mesh: CompiledMesh, proxy: Proxy) -> Iterator[Setting]:
    listeners = open_listeners(mesh.db, proxy)
    listeners += (
        OpenListener(socket.port, claim.listener, True) for socket, claim in udp_ports(mesh.db, proxy).values()
    )
    refused = {listener.source(): (listener, fault) for listener, fault in refused_listeners(mesh.db, proxy)}
    if not (listeners or refused):
        gateway = next(map(mesh.source, served_gateways(mesh.db, proxy)), None)
        yield Setting("none", "", gateway, "the Gateway has no listener" if gateway else "no Gateway selects the pod")
    for port, listener, can_bind in listeners:
        if listener.source() not in refused:
            notes = [f"listener {listener.name}"] if listener.is_isolated else []
            notes += [f"Service port {listener.port}"] if listener.port != port else []
            notes += [] if can_bind else [f"the pod cannot bind {listener.bind}"]
            details = tuple(_details(mesh, proxy, listener))
            yield Setting(str(port), _protocol(listener), mesh.locate(listener.source()), "; ".join(notes), details)
    for source, (listener, fault) in refused.items():
        yield Setting(str(listener.port), "closed", mesh.locate(source), f"listener {listener.name}: {fault.message}")


def _protocol(listener: GatewayListener) -> str:
    if listener.traffic is Traffic.PASSTHROUGH:
        return "TLS passthrough"
    if listener.traffic is Traffic.UDP:
        return "UDP"
    plain, secure = ("HTTP", "HTTPS") if listener.traffic is Traffic.HTTP else ("TCP", "TLS")
    return secure if listener.has_tls else plain


def _details(mesh: CompiledMesh, proxy: Proxy, listener: GatewayListener) -> Iterator[Setting]:
    if listener.is_implicit and not listener.has_tls:
        for key, balancer in load_balancers(mesh.db, ProviderName.GATEWAY).items():
            named = ", ".join(host or "*" for host in balancer.hosts) or "*"
            yield Setting(key.kind, f"{key.namespace}/{key.name}", mesh.source(key), named)
        return
    hosts = ", ".join(host.pattern if host.namespace == "*" else "/".join(host) for host in listener.hosts)
    has_hosts = not listener.is_isolated or listener.has_tls or listener.traffic is Traffic.HTTP
    if not listener.is_isolated:
        yield Setting("hosts", hosts, mesh.locate(listener.source("hosts")))
    elif has_hosts:
        yield Setting("hosts", hosts, written_or_default(mesh, listener.meta.key, *listener.path, "hostname"))
    if credential := listener.credential:
        source = mesh.locate(listener.source("tls"))
        if isinstance(tls := served_tls(mesh.db, proxy, credential), str):
            yield Setting("certificate", "none", source, tls)
        else:
            note = "clients need a certificate" if tls.client_ca_bundle and not credential.clients.is_optional else ""
            yield Setting("certificate", ", ".join(tls.certificates), source, note)
    if listener.is_implicit:
        return
    attached, field = attached_hosts(mesh.db, proxy, listener), "parentRefs" if listener.is_isolated else "gateways"
    for key, admitted in attached.items():
        note = ", ".join(admitted) if has_hosts else ""
        yield Setting(key.kind, f"{key.namespace}/{key.name}", mesh.source(key, "spec", field), note)
    if not attached and listener.is_isolated:
        yield Setting("routes", "none", note="none is attached to the listener")
    elif not (attached or listener.redirects_to_https):
        yield Setting("VirtualService", "none", note="none that is bound to the Gateway has these hosts")
