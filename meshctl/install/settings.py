"""Writes the values that are mesh settings into their ConfigMap, which operators also edit by hand."""

from typing import Any

from controlplane.config.crds import NEVER_PRUNED
from controlplane.config.mesh.mesh_config import JWKS_ROOTS
from controlplane.config.schema.documents import SyntaxProblem, read_documents
from controlplane.kube.api import OWNER_LABELS, Object
from meshctl import defaults
from meshctl.errors import CommandError
from meshctl.install.chart import Values, value_at
from meshctl.install.edits import with_changed_values
from meshctl.output.yamltext import to_yaml

# Each key of the ConfigMap, and where it is among the values.
ENTRIES = {
    "mesh": ("meshConfig",),
    JWKS_ROOTS: ("jwksRoots",),
    "haproxy": ("providers", "haproxy", "settings"),
    "ovn": ("providers", "ovn", "settings"),
}


def config_map(namespace: str, data: dict[str, str]) -> Object:
    metadata = {"name": defaults.NAME, "namespace": namespace, "labels": OWNER_LABELS, "annotations": NEVER_PRUNED}
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data}


def entries(values: Values) -> dict[str, Any]:
    return {key: entry for key, path in ENTRIES.items() if (entry := value_at(values, path))}


def as_data(settings: dict[str, Any]) -> dict[str, str]:
    return {key: entry if key == JWKS_ROOTS else f"{to_yaml(entry)}\n" for key, entry in settings.items() if entry}


def read_entries(data: dict[str, str], keys: set[str]) -> dict[str, Any]:
    return {key: data[key] if key == JWKS_ROOTS else _parsed(key, data[key]) for key in keys & data.keys()}


def _parsed(key: str, text: str) -> Object:
    try:
        match [document.content for document in read_documents(text.encode())]:
            case []:
                return {}
            case [dict(settings)]:
                return settings
    except SyntaxProblem:
        pass
    raise CommandError(f"the key {key} of the ConfigMap {defaults.NAME} is not a YAML map; mend it first")


def with_values(data: dict[str, str], installed: dict[str, Any], wanted: dict[str, Any]) -> dict[str, str]:
    """The ConfigMap's data with the settings that have changed from `installed` to `wanted`. The others stay."""
    changed = {key for key in ENTRIES if installed.get(key) != wanted.get(key)}
    live = read_entries(data, changed)
    result = dict(data)
    for key in changed:
        nothing = "" if key == JWKS_ROOTS else {}
        before, held, new = (version.get(key, nothing) for version in (installed, live, wanted))
        merged = with_changed_values(key, before, held, new)
        if key == "mesh" and "rootNamespace" in held:  # To drop it would lift the mesh-wide policies.
            merged = {"rootNamespace": held["rootNamespace"]} | merged
        if merged != held:
            result.pop(key, None)
            result |= as_data({key: merged})
    return result
