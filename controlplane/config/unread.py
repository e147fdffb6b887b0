"""Input that could not be read, and without which the mesh may let through what it should refuse."""

import enum
from collections.abc import Iterable

from controlplane.config.keys import CONFIG_MAP, DOCUMENT, SECURITY
from controlplane.config.kinds import KINDS, Parsed, kind_of
from controlplane.config.mesh import mesh_config
from controlplane.config.schema.spec import SLIP, likely_field

_ENVELOPE = {"apiVersion", "kind", "metadata", "spec"}


class Unread(enum.Enum):
    """The value of a file's own `Parsed` while some of the file has never been read."""

    UNREAD = enum.auto()


def is_manifest(raw: object) -> bool:
    """Whether it looks like a Kubernetes object. Two fields are enough, so one that has lost a field still counts."""
    return isinstance(raw, dict) and len(raw.keys() & _ENVELOPE) > 1


def may_be_lost_policy(raw: object, parsed: Parsed) -> bool:
    """Whether it looks like an object of a restricting kind, but a mistake outside its spec hides which."""
    if not (isinstance(raw, dict) and is_manifest(raw)):
        return False
    metadata = raw["metadata"] if isinstance(raw.get("metadata"), dict) else {}
    if parsed.key.is_a(CONFIG_MAP) and parsed.key.name != mesh_config.NAME:
        return False
    if not parsed.key.is_a(DOCUMENT):
        is_misplaced = "namespace" not in metadata and _has_like("namespace", [*metadata, *raw])
        return kind_of(parsed.key).may_restrict and is_misplaced
    kind, group = raw.get("kind"), str(raw.get("apiVersion") or "").partition("/")[0]
    if _has_like(SECURITY, [group]) or not (kind and isinstance(kind, str)):
        return _has_like(SECURITY, [group]) or _may_be_settings(metadata, raw)
    if _has_like("ConfigMap", [kind]):
        return _may_be_settings(metadata, raw)
    restricting = [known.name for known in KINDS if known.may_restrict]
    # Other projects have kinds of these names too.
    return bool(likely_field(kind, restricting, SLIP)) and ("istio" in group or "." not in group)


def _may_be_settings(metadata: dict[str, object], raw: dict[str, object]) -> bool:
    data = raw.get("data")
    name = metadata.get("name")
    return name == mesh_config.NAME or (not name and isinstance(data, dict) and "mesh" in data)


def _has_like(name: str, written: Iterable[str]) -> bool:
    return likely_field(name, written, 0.8) is not None
