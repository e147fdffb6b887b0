"""The fields of Ingresses behind a step, whichever provider serves them."""

from collections.abc import Iterable, Iterator

from controlplane.config.diagnostics import Code
from controlplane.config.keys import INGRESS, ObjectKey
from controlplane.config.kubernetes.ingress import Ingress
from controlplane.model.balancer import matching_ingress_host
from controlplane.translate.frontends.ingress.hosts import ingress_hosts
from controlplane.translate.proxies.gateway.listeners import gateway_key_of, table_plans
from controlplane.translate.proxies.gateway.tables import table_of
from meshctl.inputs.mesh import CompiledMesh
from meshctl.inputs.source import Source
from meshctl.tools.trace.result import Hop, Mark, Step


def ingress_at(mesh: CompiledMesh, key: ObjectKey) -> Ingress:
    found = mesh.compiler.value_of(key)
    assert isinstance(found, Ingress)
    return found


def on_gateway(mesh: CompiledMesh, host: str) -> list[ObjectKey]:
    return [meta.key for meta in ingress_hosts(mesh.db).get(host, ())]


def host_served(hop: Hop, table: str, domain: str, name: str) -> str | None:
    """The host of Ingresses that a gateway's virtual host has for this name, if it is theirs."""
    db = hop.mesh.db
    entrances = [each for each in table_plans(db, gateway_key_of(db, hop.proxy)) if each.table == table]
    plan = next((plan for each in entrances for plan in table_of(db, each).plans if plan.host == domain), None)
    if (
        plan
        and plan.of_ingresses
        and matching_ingress_host(name, [host := plan.of_ingresses[1]]) != host
        and plan.beyond
    ):
        plan = plan.beyond
    return plan.of_ingresses[1] if plan and plan.of_ingresses else None


def host_sources(mesh: CompiledMesh, keys: Iterable[ObjectKey], host: str) -> tuple[Source, ...]:
    return tuple(mesh.source(key, *ingress_at(mesh, key).host_field(host)) for key in keys)


def backend_source(mesh: CompiledMesh, route: Source) -> Source:
    """A default backend is a route by itself."""
    return next(iter(mesh.written(route.key, *route.path, "backend")), route)


def fault(mesh: CompiledMesh, source: Source) -> str:
    return next((each.message for each in mesh.diagnostics(source.key, source.path)), "")


def restriction(mesh: CompiledMesh, key: ObjectKey) -> str:
    """Why nothing of an Ingress is served, if the object is one and that is so."""
    return ingress_at(mesh, key).refusal if key.is_a(INGRESS) else ""


def lost_paths(mesh: CompiledMesh, keys: Iterable[ObjectKey], host: str, path: str) -> Iterator[Step]:
    """Those that the request would match, if an older object did not have them or their host."""
    for key in keys:
        ingress = ingress_at(mesh, key)
        fields = {each.field for each in ingress.paths if each.host == host and each.match.matches(path)}
        for each in mesh.diagnostics(key):
            if each.code is Code.CONFLICT and (
                each.path in fields or each.path == ingress.host_field(host) != ("spec",)
            ):
                yield Step("rule", each.message, Mark.MISSED, (mesh.source(key, *each.path),), each.hint)


def no_path(mesh: CompiledMesh, keys: Iterable[ObjectKey], host: str) -> Step:
    sources = host_sources(mesh, keys, host)
    return Step("rule", "no path matches", Mark.FAILED, sources, "add a path to the Ingress, or a defaultBackend")
