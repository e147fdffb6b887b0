"""Istio's mesh config, wherever it is written. The parser of meshctl's own settings says what would be lost."""

import json
import re

from controlplane.config.diagnostics import Code, FieldPath, Report, Severity
from controlplane.config.keys import CONFIG_MAP, GroupKind, ObjectKey
from controlplane.config.mesh import mesh_config
from controlplane.config.meta import Meta
from controlplane.config.schema.documents import SyntaxProblem, read_documents
from meshctl.inputs.raw import Object, at, map_at, text_at
from meshctl.inputs.reading import is_istios

OPERATOR = GroupKind("install.istio.io", "IstioOperator")
_IN_CONFIG_MAP = ("data", "mesh")
# In an IstioOperator, and in the values of Istio's chart as Flux, Argo CD and the Sail operator hold them.
_IN_SPEC = (
    ("spec", "meshConfig"),
    ("spec", "values", "meshConfig"),
    ("spec", "source", "helm", "valuesObject", "meshConfig"),
)
# How Istio's own proxies find istiod, and what meshctl does in any case.
_NO_LOSS = (("defaultConfig", "discoveryAddress"), ("defaultConfig", "holdApplicationUntilProxyStarts"))


def holds_settings(key: ObjectKey, raw: object) -> bool:
    """Whether it has Istio's settings or meshctl's."""
    return bool(_places(key, raw)) or (key.is_a(CONFIG_MAP) and key.name == mesh_config.NAME)


def _places(key: ObjectKey, raw: object) -> list[FieldPath]:
    if key.is_a(CONFIG_MAP):
        return [_IN_CONFIG_MAP] if is_istios(key.name) and text_at(raw, *_IN_CONFIG_MAP) else []
    return [path for path in _IN_SPEC if map_at(raw, *path)]


def settings_in(config_map: object) -> Object | None:
    """None if they are not a YAML map."""
    try:
        documents = read_documents(text_at(config_map, *_IN_CONFIG_MAP).encode(errors="replace"))
    except SyntaxProblem:
        return None
    content = documents[0].content if documents else {}
    return content if isinstance(content, dict) else None


def check_settings(key: ObjectKey, raw: object, ours: Object, report: Report) -> None:
    """`ours` are the settings in the ConfigMap `meshctl`."""
    if key.is_a(OPERATOR):
        message = "meshctl is not installed from an IstioOperator; its profile, gateways and values have no effect"
        hint = "use the flags of meshctl install, and copy meshConfig to the ConfigMap meshctl"
        report.add(Code.UNSUPPORTED_KIND, ("kind",), message, hint)
    for path in _places(key, raw):
        theirs = settings_in(raw) if key.is_a(CONFIG_MAP) else map_at(raw, *map(str, path))
        if theirs is None:
            message = "these settings are not a YAML map, so what would be lost is unknown"
            report.add(Code.UNSUPPORTED_FIELD, path, message, "correct the YAML, which Istio cannot read either")
        else:
            _check_fields(theirs, ours, path, report)


def _parsed(settings: Object) -> tuple[object, Report]:
    report = Report(CONFIG_MAP.key("", mesh_config.NAME))
    raw = {"metadata": {}, "data": {"mesh": json.dumps(settings, ensure_ascii=False)}}
    return mesh_config.parse(Meta("", report.subject), raw, report), report


def _check_fields(theirs: Object, ours: Object, within: FieldPath, report: Report) -> None:
    usable = dict(theirs)
    # One setting that cannot be read makes the parser stop, so it is run again without that.
    while True:
        value, found = _parsed(usable)
        paths = {problem.path[len(_IN_CONFIG_MAP) :]: problem for problem in found.diagnostics}
        for path, problem in paths.items():
            if path in _NO_LOSS or at(theirs, *path) in ({}, [], ""):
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
    moved = _parsed(both)[0]
    for name in usable:
        as_now = {other: setting for other, setting in both.items() if other != name} | (
            {name: ours[name]} if name in ours else {}
        )
        if _parsed(as_now)[0] != moved:
            message = "meshctl has this setting, but reads it only from its own ConfigMap, which does not say the same"
            hint = f"copy it to data.mesh of the ConfigMap {mesh_config.NAME}, and check the two together"
            report.add(Code.NO_EFFECT, (*within, name), message, hint)


def _merged(ours: Object, theirs: Object) -> Object:
    nested = {
        name for name in ours.keys() & theirs.keys() if isinstance(ours[name], dict) and isinstance(theirs[name], dict)
    }
    return ours | theirs | {name: _merged(ours[name], theirs[name]) for name in nested}
