"""Carries an operator's edits over an upgrade.

Each object records what it was shipped as. Where the live object differs from that, the operator has changed it.
An edit lasts until a value that decides the same field is changed.
"""

import collections
import json
from collections.abc import Iterator
from typing import Any

from kubernetes.utils import parse_quantity

from controlplane import __version__
from controlplane.kube.api import Object
from meshctl.install.chart import overlay, value_at
from meshctl.install.objects import WEBHOOK_KINDS, applied_fields

SHIPPED = "meshctl.io/shipped"
_LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"
_APPLY_SET = "applyset.kubernetes.io/part-of"  # kubectl adds it, and refuses input that has it.
_EDITABLE_KINDS = (
    "DaemonSet",
    "Deployment",
    "HorizontalPodAutoscaler",
    "PodDisruptionBudget",
    "Service",
    *WEBHOOK_KINDS,
)
_VERSION = "meshctlVersion"
# Injection would use these in place of the images that are installed.
_IMAGE_FLAGS = ("--image", "--envoy-image")
# With no record, what an object lacks is taken to be new in this version, unless it is in one of these.
_OPTIONAL = ("resources", "ports", "strategy", "updateStrategy", "maxUnavailable")
_STATUS_PORT = "status-port"
_DRAIN_TIME = "--drain-time-s"
_Entries = dict[str, Any]


def _annotation_json(live: Object | None, annotation: str) -> Object:
    return dict(json.loads((live or {}).get("metadata", {}).get("annotations", {}).get(annotation, "{}")))


def is_of_this_version(live: Object) -> bool:
    return bool(_annotation_json(live, SHIPPED).get(_VERSION) == __version__)


def with_edits(manifest: Object, live: Object | None, as_installed: Object | None = None) -> Object:
    """What to apply in place of the manifest. `as_installed` is the same with the values that are installed."""
    applied = _annotation_json(live, _LAST_APPLIED)
    applied.get("metadata", {}).get("annotations", {}).pop(SHIPPED, None)
    applied.get("metadata", {}).get("labels", {}).pop(_APPLY_SET, None)
    if manifest["kind"] == "Namespace" and live:
        return dict(_merged("", {}, live, manifest, applied))
    if manifest["kind"] not in _EDITABLE_KINDS:
        return manifest
    result = manifest
    if live:
        as_installed = as_installed or manifest
        shipped = _annotation_json(live, SHIPPED) or _without_record(live, as_installed)
        result = _merged("", shipped, with_changed_values("", as_installed, live, manifest), manifest, applied)
        _align_drain_time(result.get("spec", {}).get("template", {}).get("spec", {}))
    if manifest["kind"] in WEBHOOK_KINDS:  # Which of them there are depends on Istio, and is not a choice.
        edited = _entries("", result["webhooks"])
        result = result | {"webhooks": [edited.get(webhook["name"], webhook) for webhook in manifest["webhooks"]]}
    record = {SHIPPED: json.dumps(manifest | {_VERSION: __version__}, separators=(",", ":"))}
    metadata = result["metadata"]
    return result | {"metadata": metadata | {"annotations": metadata.get("annotations", {}) | record}}


def _align_drain_time(pod: Object) -> None:
    """Copies Envoy's drain time to the init container. If it reported less, a policy would be called live too soon."""
    actual = (_flags(container.get("args", [])).get(_DRAIN_TIME) for container in pod.get("containers", ()))
    if words := next(filter(None, actual), None):
        for container in pod.get("initContainers", ()):
            if _DRAIN_TIME in (flags := _flags(container.get("args", []))):
                container["args"] = _joined("args", [], flags | {_DRAIN_TIME: words})


def _flags(arguments: list[str]) -> _Entries:
    """Each flag with the words after it. One that is repeated is numbered."""
    found: dict[str, list[str]] = {"": []}
    name, counts = "", collections.Counter[str]()
    for word in arguments:
        if word.startswith("-"):
            flag = word.partition("=")[0]
            name = f"{flag}#{counts[flag]}" if counts[flag] else flag
            counts[flag] += 1
        found.setdefault(name, []).append(word)
    return found


def _merges_by_key(name: str, value: object) -> bool:
    if isinstance(value, list):
        return name in ("args", "matchExpressions") or all(isinstance(item, dict) and "name" in item for item in value)
    return isinstance(value, dict)


def _entries(name: str, value: Any) -> _Entries:
    if not _merges_by_key(name, value):
        return {}
    if isinstance(value, dict):
        return value
    return (
        _flags(value)
        if name == "args"
        else {item.get("name") or json.dumps(item, sort_keys=True): item for item in value}
    )


def _joined(name: str, like: object, entries: _Entries) -> Any:
    if isinstance(like, dict):
        return entries
    return [word for words in entries.values() for word in words] if name == "args" else list(entries.values())


def with_changed_values(name: str, installed: Any, live: Any, new: Any) -> Any:
    """`live`, but as `new` wherever that differs from `installed`."""
    if new == installed:
        return live
    if not (_merges_by_key(name, new) and _merges_by_key(name, live)):
        return new
    before, held, wanted = (_entries(name, version) for version in (installed, live, new))
    entries = {key: entry for key, entry in held.items() if key in wanted or key not in before}
    for key, entry in wanted.items():
        if entry != before.get(key):
            entries[key] = with_changed_values(key, before.get(key), held.get(key), entry)
    return _joined(name, new, entries)


def without_removed_values(live: Any, installed: Any, new: Any, name: str = "") -> Any:
    """`live` without what `installed` has and `new` lacks. A Deployment keeps its replicas."""
    if not _merges_by_key(name, live):
        return live
    before, wanted = _entries(name, installed), _entries(name, new)
    entries = {
        key: without_removed_values(entry, before.get(key), wanted.get(key), key)
        for key, entry in _entries(name, live).items()
        if key in wanted or key not in before or key == "replicas" or (isinstance(live, dict) and _entries(key, entry))
    }
    return live if entries == _entries(name, live) else _joined(name, live, entries)


def edited_fields(manifest: Any, edited: Any, path: tuple[str, ...] = ()) -> Iterator[str]:
    """The fields of the manifest that are missing from its edited form, or are different there."""
    name = path[-1] if path else ""
    if _merges_by_key(name, manifest) and _merges_by_key(name, edited):
        held = _entries(name, edited)
        for key, entry in _entries(name, manifest).items():
            yield from edited_fields(entry, held.get(key), (*path, key))
    elif manifest != edited and (manifest or edited):  # The API server drops what is empty.
        is_quantity = path[-3:-2] == ("resources",) and edited is not None  # The API server spells them its own way.
        if not (is_quantity and parse_quantity(manifest) == parse_quantity(edited)):
            yield ".".join(path)


def _without_record(live: Object, as_installed: Object) -> Object:
    """What was shipped: the fields that nobody has changed since we applied them, and a guess at the others."""
    applied = _extracted(live, applied_fields(live)) if applied_fields(live) else {}
    # A DaemonSet's strategy that was applied with no type has the API server's default, which is no edit.
    strategy = value_at(applied or _annotation_json(live, _LAST_APPLIED), ("spec", "updateStrategy"))
    if strategy and "type" not in strategy:
        applied = overlay(applied, {"spec": {"updateStrategy": {"type": "RollingUpdate"}}})
    likely = _as_likely_shipped("", live, as_installed)
    # The first release had no status port, so its absence is an edit only if kubectl is known to have applied one.
    last_ports = value_at(_annotation_json(live, _LAST_APPLIED), ("spec", "ports"))
    if (ports := value_at(likely, ("spec", "ports"))) and _STATUS_PORT not in _entries("", last_ports):
        likely = overlay(likely, {"spec": {"ports": [port for port in ports if port["name"] != _STATUS_PORT]}})
    return dict(with_changed_values("", {}, likely, applied))


def _extracted(live: Any, fields: Object) -> Any:
    """The part of an object that a set of managed fields names."""
    if not fields or not isinstance(live, dict | list):
        return live
    if isinstance(live, dict):
        return {key: _extracted(entry, fields[f"f:{key}"]) for key, entry in live.items() if f"f:{key}" in fields}
    keyed = [(json.loads(key[2:]), inner) for key, inner in fields.items() if key.startswith("k:")]
    return [_extracted(item, inner) for item in live for key, inner in keyed if key.items() <= item.items()]


def _as_likely_shipped(name: str, live: Any, new: Any) -> Any:
    if name in _OPTIONAL or not _merges_by_key(name, new):
        return new
    held = _entries(name, live)
    kept = {key: entry for key, entry in _entries(name, new).items() if key in held or key in _OPTIONAL}
    return _joined(name, new, {key: _as_likely_shipped(key, held.get(key), entry) for key, entry in kept.items()})


def _merged(name: str, shipped: Any, live: Any, new: Any, applied: Any) -> Any:
    if name == "rules":  # The API server fills in a webhook's rules.
        return new
    if not (_merges_by_key(name, new) and _merges_by_key(name, live) and new):
        return new if live == shipped else live
    before, held, wanted, last = (_entries(name, version) for version in (shipped, live, new, applied))
    entries = {
        key: _merged(key, before.get(key), held[key], entry, last.get(key)) if key in held else entry
        for key, entry in wanted.items()
        if key in held or key not in before
    }
    # What others have added stays without being applied. That is not so in a list, or if kubectl applied it last time.
    for key in (key for key in held if key not in wanted and key not in before and key not in _IMAGE_FLAGS):
        if isinstance(new, list):
            entries[key] = held[key]
        elif key in last:
            entries[key] = _within(held[key], last[key])
    if entries.keys() - wanted.keys():  # Init containers run in their order, and the status port must be the first.
        entries = {key: entries[key] for key in (_STATUS_PORT, *held, *entries) if key in entries}
    return _joined(name, new, entries)


def _within(live: Any, applied: Any) -> Any:
    if not (isinstance(live, dict) and isinstance(applied, dict)):
        return live
    return {key: _within(live[key], entry) for key, entry in applied.items() if key in live}
