"""The fields of Ingresses behind a step, whichever provider serves them."""

from collections.abc import Iterable, Iterator

from controlplane.config.diagnostics import Code
from controlplane.config.keys import INGRESS, ObjectKey
from controlplane.config.kubernetes.ingress import Ingress
from meshctl.inputs.mesh import CompiledMesh
from meshctl.inputs.source import Source
from meshctl.tools.trace.result import Mark, Step


def ingress_at(mesh: CompiledMesh, key: ObjectKey) -> Ingress:
    found = mesh.compiler.value_of(key)
    assert isinstance(found, Ingress)
    return found


def host_sources(mesh: CompiledMesh, keys: Iterable[ObjectKey], host: str) -> tuple[Source, ...]:
    return tuple(mesh.source(key, *ingress_at(mesh, key).host_field(host)) for key in keys)


def backend_source(mesh: CompiledMesh, route: Source) -> Source:
    """A default backend is a route by itself."""
    return next(iter(mesh.written(route.key, *route.path, "backend")), route)


def fault(mesh: CompiledMesh, source: Source) -> str:
    return next((found.message for found in mesh.diagnostics(source.key, source.path)), "")


def restriction(mesh: CompiledMesh, key: ObjectKey) -> str:
    """Why nothing of an Ingress is served, if the object is one and that is so."""
    return ingress_at(mesh, key).refusal if key.is_a(INGRESS) else ""


def lost_paths(mesh: CompiledMesh, keys: Iterable[ObjectKey], host: str, path: str) -> Iterator[Step]:
    """Those that the request would match, if an older object did not have them or their host."""
    for key in keys:
        ingress = ingress_at(mesh, key)
        fields = {found.field for found in ingress.paths if found.host == host and found.match.matches(path)}
        for found in mesh.diagnostics(key):
            if found.code is Code.CONFLICT and (
                found.path in fields or found.path == ingress.host_field(host) != ("spec",)
            ):
                yield Step("rule", found.message, Mark.MISSED, (mesh.source(key, *found.path),), found.hint)


def no_path(mesh: CompiledMesh, keys: Iterable[ObjectKey], host: str) -> Step:
    sources = host_sources(mesh, keys, host)
    return Step("rule", "no path matches", Mark.FAILED, sources, "add a path to the Ingress, or a defaultBackend")
