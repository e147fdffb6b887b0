"""Where the parts of an HTTP rule are written. Callers name a part as a VirtualService does."""

from controlplane.config.diagnostics import FieldPath, FieldRef
from controlplane.config.keys import GATEWAY_API, GRPC_ROUTE
from meshctl.inputs.mesh import CompiledMesh
from meshctl.inputs.raw import at, list_at, text_at
from meshctl.inputs.source import Source

_FIELDS = {"timeout": "timeouts", "retries": "retry"}
_FILTERS = {
    "redirect": ("RequestRedirect",),
    "rewrite": ("URLRewrite",),
    "headers": ("RequestHeaderModifier", "ResponseHeaderModifier"),
    "corsPolicy": ("CORS",),
    "mirror": ("RequestMirror",),
}


def rule_part(mesh: CompiledMesh, rule: FieldRef, *part: str | int) -> tuple[Source, ...]:
    """Nothing if it is not written. Of the Gateway API's filters, several may make up one part."""
    key, path = rule
    if key.group != GATEWAY_API or not part:
        return mesh.written(key, *path, *part)
    written, name = at(mesh.raw(key), *path), str(part[0])
    if name in _FILTERS:
        filters = enumerate(list_at(written, "filters"))
        return tuple(mesh.source(key, *path, "filters", n) for n, own in filters if at(own, "type") in _FILTERS[name])
    if name == "match":
        within = _in_match(at(written, "matches", part[1]), part[2:], key.is_a(GRPC_ROUTE))
        return mesh.written(key, *path, "matches", part[1], *within)
    return mesh.written(key, *path, _FIELDS.get(name, name))


def match_part(mesh: CompiledMesh, rule: FieldRef, position: int, *part: str | int) -> tuple[Source, ...]:
    """A field of a match, or the nearest written field around it."""
    found = rule_part(mesh, rule, "match", position, *part) or rule_part(mesh, rule, "match", position)
    return found or rule_part(mesh, rule) or (mesh.source(rule.key),)


def _in_match(match: object, part: FieldPath, is_grpc: bool) -> FieldPath:
    match part:
        case ("uri",):
            return ("method" if is_grpc else "path",)
        case ("authority",):
            return _in_match(match, ("headers", "host"), is_grpc)
        case (str(section), str(name)):
            entries = enumerate(list_at(match, section))
            return next(((section, n) for n, own in entries if text_at(own, "name").lower() == name.lower()), ())
    return part
