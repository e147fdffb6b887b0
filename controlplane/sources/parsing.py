"""Parsing for a server: a bug costs the one object that sets it off, and not the list or the file that it is in."""

import logging
from typing import Any

from controlplane.config import kinds
from controlplane.config.failsafe import unparsed
from controlplane.config.keys import ObjectKey
from controlplane.config.kinds import Kind, Parsed

log = logging.getLogger(__name__)


def parse_as(kind: Kind, raw: dict[str, Any]) -> Parsed:
    try:
        return kinds.parse_as(kind, raw)
    except Exception:
        return _after_bug(kind, raw, kind.group_kind.key("", "?"))


def parse(raw: object, unnamed: ObjectKey) -> Parsed:
    try:
        return kinds.parse(raw, unnamed)
    except Exception:
        return _after_bug(kinds.kind_written(raw), raw, unnamed)


def _after_bug(kind: Kind | None, raw: object, unnamed: ObjectKey) -> Parsed:
    parsed = unparsed(kind, raw, unnamed)
    log.exception("a bug raised while parsing", extra={"object": str(parsed.key)})
    return parsed
