"""A gateway's servers, and the route sets that are attached to each."""

from collections.abc import Iterator

from controlplane.config.routing.listener import GatewayListener, Traffic
from controlplane.explain.balancers import load_balancers
from controlplane.explain.gateways import attached_hosts, open_listeners, served_tls
from controlplane.model.balancer import ProviderName
from controlplane.model.proxy import Proxy
from meshctl.inputs.mesh import CompiledMesh
from meshctl.tools.describe.result import Setting


def servers(mesh: CompiledMesh, proxy: Proxy) -> Iterator[Setting]:
    listeners = open_listeners(mesh.db, proxy)
    if not listeners:
        yield Setting("none", "", note="no Gateway selects the pod")
    for port, listener, can_bind in listeners:
        notes = [f"Service port {listener.port}"] if listener.port != port else []
        notes += [] if can_bind else [f"the pod cannot bind {listener.bind}"]
        details = tuple(_details(mesh, proxy, listener))
        yield Setting(str(port), _protocol(listener), mesh.locate(listener.source()), "; ".join(notes), details)


def _protocol(listener: GatewayListener) -> str:
    if listener.traffic is Traffic.PASSTHROUGH:
        return "TLS passthrough"
    plain, secure = ("HTTP", "HTTPS") if listener.traffic is Traffic.HTTP else ("TCP", "TLS")
    return secure if listener.has_tls else plain


def _details(mesh: CompiledMesh, proxy: Proxy, listener: GatewayListener) -> Iterator[Setting]:
    if listener.is_implicit and not listener.has_tls:
        for key, balancer in load_balancers(mesh.db, ProviderName.GATEWAY).items():
            named = ", ".join(host or "*" for host in balancer.hosts) or "*"
            yield Setting(key.kind, f"{key.namespace}/{key.name}", mesh.source(key), named)
        return
    hosts = (host.pattern if host.namespace == "*" else "/".join(host) for host in listener.hosts)
    yield Setting("hosts", ", ".join(hosts), mesh.locate(listener.source("hosts")))
    if credential := listener.credential:
        source = mesh.locate(listener.source("tls"))
        if isinstance(tls := served_tls(mesh.db, proxy, credential), str):
            yield Setting("certificate", "none", source, tls)
        else:
            note = "clients need a certificate" if tls.client_ca_bundle and not credential.clients.is_optional else ""
            yield Setting("certificate", ", ".join(tls.certificates), source, note)
    if listener.is_implicit:
        return
    attached = attached_hosts(mesh.db, proxy, listener)
    for key, admitted in attached.items():
        yield Setting(
            key.kind, f"{key.namespace}/{key.name}", mesh.source(key, "spec", "gateways"), ", ".join(admitted)
        )
    if not (attached or listener.redirects_to_https):
        yield Setting("VirtualService", "none", note="none that is bound to the Gateway has these hosts")
