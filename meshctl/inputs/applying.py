"""What `kubectl apply` makes of a manifest, given the object that is there already."""

import json

from meshctl.inputs.raw import Object, at, group_and_kind, map_at, text_at, with_fields

_LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"
_NEWEST = "9999-12-31T23:59:59Z"
_ALLOCATED = ("clusterIP", "clusterIPs", "ipFamilies")


def applied(raw: Object, live: Object) -> Object:
    """`live` is the cluster's object, and is empty if there is none."""
    last = _last_applied(live)
    if live and group_and_kind(raw) in (("", "Namespace"), ("", "Pod")):
        # Others label these too, and nothing else in them that a mesh reads can be changed.
        metadata = _merged(map_at(live, "metadata"), map_at(last, "metadata"), map_at(raw, "metadata"))
        raw = raw | {"metadata": metadata} | {name: live[name] for name in ("spec", "status") if name in live}
    elif last is not None:
        raw = _merged(live, last, raw)
    return in_place_of(raw, live)


def in_place_of(raw: Object, earlier: Object) -> Object:
    """An object keeps its age, which settles conflicts, and a Service its addresses. A new object is the youngest."""
    created = text_at(earlier, "metadata", "creationTimestamp") if earlier else _NEWEST
    raw = with_fields(raw, "metadata", creationTimestamp=created)
    address = at(raw, "spec", "clusterIP")
    is_same_address = not at(raw, "spec", "clusterIPs") and (not address or address == at(earlier, "spec", "clusterIP"))
    if group_and_kind(raw) != ("", "Service") or not is_same_address:
        return raw
    kept = {name: at(earlier, "spec", name) for name in _ALLOCATED if not at(raw, "spec", name)}
    return with_fields(raw, "spec", **{name: value for name, value in kept.items() if value})


def _last_applied(live: Object) -> Object | None:
    """Helm and server-side apply leave no such note. They remove what the manifest lacks, so it is taken whole."""
    try:
        return map_at(json.loads(text_at(live, "metadata", "annotations", _LAST_APPLIED)))
    except (ValueError, RecursionError):
        return None


def _merged(live: Object, last: Object, written: Object) -> Object:
    """A field that the manifest lacks is removed only if the last one had it. A list is replaced whole."""
    result = {name: value for name, value in live.items() if name in written or name not in last}
    for name, value in written.items():
        is_nested = isinstance(value, dict) and isinstance(live.get(name), dict)
        result[name] = _merged(live[name], map_at(last, name), value) if is_nested else value
    return result
