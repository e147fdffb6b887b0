"""Parsing for a server: a bug costs the one object that sets it off, and not the list or the file that it is in."""

import logging
from typing import Any

from controlplane.config import kinds
from controlplane.config.diagnostics import ObjectKey
from controlplane.config.failsafe import unparsed
from controlplane.config.kinds import Kind, Parsed

log = logging.getLogger(__name__)


def parse_as(kind: Kind, raw: dict[str, Any]) -> Parsed:
    try:
        return kinds.parse_as(kind, raw)
    except Exception:
        return _after_bug(kind.name, raw, ObjectKey(kind.name, "", "?"))


def parse(raw: object, unnamed: ObjectKey) -> Parsed:
    try:
        return kinds.parse(raw, unnamed)
    except Exception:
        return _after_bug(raw.get("kind") if isinstance(raw, dict) else None, raw, unnamed)


def _after_bug(kind_name: object, raw: object, unnamed: ObjectKey) -> Parsed:
    parsed = unparsed(kind_name, raw, unnamed)
    log.exception("a bug raised while parsing", extra={"object": str(parsed.key)})
    return parsed
