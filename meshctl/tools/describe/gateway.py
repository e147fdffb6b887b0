"""A gateway's servers, and the VirtualServices that are bound to each."""

from collections.abc import Iterator

from controlplane.config.istio.gateway import Server
from controlplane.config.routing.listener import Traffic
from controlplane.model.balancer import ProviderName
from controlplane.translate.balancers import balancers
from controlplane.translate.proxies.gateway.listeners import GatewayKey, terminations
from controlplane.translate.routing.listeners import AttachedListener, bound_rules, merged_listeners
from controlplane.translate.security.certificates import termination
from meshctl.inputs.mesh import CompiledMesh
from meshctl.inputs.source import Source
from meshctl.tools.describe.result import Setting


def servers(mesh: CompiledMesh, edge: GatewayKey) -> Iterator[Setting]:
    sockets = merged_listeners(mesh.db, edge.site).sockets
    if not sockets:
        yield Setting("none", "", note="no Gateway selects the pod")
    for socket in sockets:
        for member in socket.members:
            server = member.server
            notes = [f"Service port {server.port}"] if server.port != socket.port else []
            notes += [f"the pod cannot bind {socket.bind}"] if socket.bind not in edge.binds else []
            details = tuple(_details(mesh, edge, member))
            yield Setting(str(socket.port), _protocol(server), _source(mesh, member), "; ".join(notes), details)


def overruled_servers(mesh: CompiledMesh, edge: GatewayKey) -> Iterator[Setting]:
    found = merged_listeners(mesh.db, edge.site)
    for loser, winner in found.lost_ports:
        yield Setting(f"port {loser.server.port}", f"{winner.gateway} has it", _source(mesh, loser))
    for claim, owner in found.lost_names:
        is_of_rule = claim.rule and claim.source == claim.rule.source
        source = (
            mesh.source(claim.source, *claim.rule.path) if claim.rule and is_of_rule else _source(mesh, claim.member)
        )
        yield Setting(f"{claim.name}:{claim.member.server.port}", f"{owner.source} has it", source)


def _source(mesh: CompiledMesh, member: AttachedListener, *path: str) -> Source:
    return mesh.source(member.gateway, *member.field(*path))


def _protocol(server: Server) -> str:
    if server.traffic is Traffic.PASSTHROUGH:
        return "TLS passthrough"
    plain, secure = ("HTTP", "HTTPS") if server.traffic is Traffic.HTTP else ("TCP", "TLS")
    return secure if server.has_tls else plain


def _details(mesh: CompiledMesh, edge: GatewayKey, member: AttachedListener) -> Iterator[Setting]:
    server = member.server
    hosts = (host.pattern if host.namespace == "*" else "/".join(host) for host in server.hosts)
    if member.is_ingress and not server.has_tls:
        for key, balancer in balancers(mesh.db, ProviderName.GATEWAY).items():
            named = ", ".join(host or "*" for host in balancer.hosts) or "*"
            yield Setting("Ingress", f"{key.namespace}/{key.name}", mesh.source(key), named)
        return
    yield Setting("hosts", ", ".join(hosts), _source(mesh, member, "hosts"))
    if credential := server.credential:
        source = _source(mesh, member, "tls")
        if (usable := terminations(mesh.db, edge).get(credential)) and usable.tls:
            note = (
                "clients need a certificate"
                if usable.tls.client_ca_bundle and not credential.clients.is_optional
                else ""
            )
            yield Setting("certificate", ", ".join(usable.tls.certificates), source, note)
        else:
            problems = termination(mesh.db, edge.site.namespace, credential).problems
            yield Setting("certificate", "none", source, "; ".join(problems) or "this proxy is sent no keys")
    is_bound = False
    for rules in bound_rules(mesh.db, edge.site.namespace, member.gateway):
        if admitted := server.admitted(rules.meta.namespace, rules.hosts):
            is_bound, source = True, mesh.source(rules.meta.key, "spec", "gateways")
            yield Setting("VirtualService", f"{rules.meta.namespace}/{rules.meta.name}", source, ", ".join(admitted))
    if not (is_bound or server.redirects_to_https or member.is_ingress):
        yield Setting("VirtualService", "none", note="none that is bound to the Gateway has these hosts")
