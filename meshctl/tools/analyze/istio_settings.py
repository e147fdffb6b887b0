"""Istio's mesh config, wherever it is written. The parser of meshctl's own settings says what would be lost."""

import json
import re
from collections.abc import Iterator

from controlplane.config.diagnostics import Code, FieldPath, Report, Severity
from controlplane.config.keys import CONFIG_MAP, GroupKind, ObjectKey
from controlplane.config.kinds import kind_of
from controlplane.config.mesh import mesh_config
from controlplane.config.meta import Meta
from controlplane.config.schema.documents import SyntaxProblem, read_documents
from meshctl.inputs.raw import Object, at, fields_in, text_at
from meshctl.inputs.reading import is_istios

OPERATOR = GroupKind("install.istio.io", "IstioOperator")
_IN_CONFIG_MAP = ("data", "mesh")
_NETWORKS = ("data", "meshNetworks")
# In an IstioOperator, and in the values of Istio's chart, which Flux, Argo CD and others hold as a map or as text.
_IN_VALUES = "meshConfig"
# How Istio's own proxies find istiod, and what meshctl does in any case.
NO_LOSS = (("defaultConfig", "discoveryAddress"), ("defaultConfig", "holdApplicationUntilProxyStarts"))


def holds_settings(key: ObjectKey, raw: object) -> bool:
    """Whether it has Istio's settings or meshctl's."""
    return bool(_places(key, raw)) or (key.is_a(CONFIG_MAP) and key.name == mesh_config.NAME)


def _places(key: ObjectKey, raw: object) -> dict[FieldPath, Object | None]:
    """Istio's settings, by where they are written."""
    if key.is_a(CONFIG_MAP) and is_istios(key.name) and text_at(raw, *_IN_CONFIG_MAP):
        return {_IN_CONFIG_MAP: settings_in(raw)}
    fields = list(foreign_fields(key, raw))
    for path, text in tuple(fields):
        if isinstance(text, str) and str(path[-1]).startswith("values") and _IN_VALUES in text:
            fields += fields_in(map_in(text), path)
    return {path: value for path, value in fields if path[-1] == _IN_VALUES and isinstance(value, dict)}


def foreign_fields(key: ObjectKey, raw: object) -> Iterator[tuple[FieldPath, object]]:
    """The fields of an object whose shape is up to another tool. A schema only describes fields."""
    is_known = bool(kind_of(key).parse and not key.is_a(CONFIG_MAP)) or key.group in ("apps", "batch")
    if not (is_known or key.kind == "CustomResourceDefinition"):
        yield from (field for field in fields_in(raw) if field[0] and field[0][0] not in ("metadata", "status"))


def settings_in(config_map: object) -> Object | None:
    """None if they are not a YAML map."""
    return map_in(text_at(config_map, *_IN_CONFIG_MAP))


def map_in(text: str) -> Object | None:
    try:
        documents = read_documents(text.encode(errors="replace"))
    except SyntaxProblem:
        return None
    content = documents[0].content if documents else {}
    return content if isinstance(content, dict) else None


def check_settings(key: ObjectKey, raw: object, ours: Object, report: Report) -> None:
    """`ours` are the settings in the ConfigMap `meshctl`."""
    if key.is_a(OPERATOR):
        message = "meshctl is not installed from an IstioOperator; its profile, gateways and values have no effect"
        hint = "`meshctl install --from-istio FILE` prints the values that match it"
        report.add(Code.UNSUPPORTED_KIND, ("kind",), message, hint)
    if key.is_a(CONFIG_MAP) and is_istios(key.name) and at(map_in(text_at(raw, *_NETWORKS)), "networks"):
        message = "meshctl serves one network; these networks and their gateways have no effect"
        hint = "reach the services of another network through ServiceEntries that name its gateway"
        report.add(Code.UNSUPPORTED_FIELD, _NETWORKS, message, hint)
    for path, theirs in _places(key, raw).items():
        if theirs is None:
            message = "these settings are not a YAML map, so what would be lost is unknown"
            report.add(Code.UNSUPPORTED_FIELD, path, message, "correct the YAML, which Istio cannot read either")
        else:
            _check_fields(theirs, ours, path, report)


def parse_settings(settings: Object) -> tuple[object, Report]:
    report = Report(CONFIG_MAP.key("", mesh_config.NAME))
    raw = {"metadata": {}, "data": {"mesh": json.dumps(settings, ensure_ascii=False)}}
    return mesh_config.parse(Meta("", report.subject), raw, report), report


def _check_fields(theirs: Object, ours: Object, within: FieldPath, report: Report) -> None:
    usable = dict(theirs)
    # One setting that cannot be read makes the parser stop, so it is run again without that.
    while True:
        value, found = parse_settings(usable)
        paths = {problem.path[len(_IN_CONFIG_MAP) :]: problem for problem in found.diagnostics}
        for path, problem in paths.items():
            if path in NO_LOSS or at(theirs, *path) in ({}, [], ""):
                continue
            if problem.code.severity is Severity.ERROR:
                message = f"meshctl would refuse this setting: {re.sub('; [^;]*$', '', problem.message)}"
                report.add(Code.UNSUPPORTED_FIELD, (*within, *path), message, problem.hint)
            else:
                report.add(problem.code, (*within, *path), problem.message, problem.hint)
        refused = {path[0] for path, problem in paths.items() if path and problem.code.severity is Severity.ERROR}
        if value is not None or refused.isdisjoint(usable):
            break
        usable = {name: setting for name, setting in usable.items() if name not in refused}
    both = _merged(ours, usable)
    moved = parse_settings(both)[0]
    for name in usable:
        as_now = {other: setting for other, setting in both.items() if other != name} | (
            {name: ours[name]} if name in ours else {}
        )
        if parse_settings(as_now)[0] != moved:
            message = "meshctl has this setting, but reads it only from its own ConfigMap, which does not say the same"
            hint = f"copy it to data.mesh of the ConfigMap {mesh_config.NAME}, and check the two together"
            report.add(Code.NO_EFFECT, (*within, name), message, hint)


def _merged(ours: Object, theirs: Object) -> Object:
    nested = {
        name for name in ours.keys() & theirs.keys() if isinstance(ours[name], dict) and isinstance(theirs[name], dict)
    }
    return ours | theirs | {name: _merged(ours[name], theirs[name]) for name in nested}
