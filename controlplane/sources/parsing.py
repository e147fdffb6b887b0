"""How a source hands objects to the compiler. A bug in a parser costs one object, and not its list or file."""

import logging
from collections.abc import Callable
from typing import Any

from controlplane.config import kinds, parsing
from controlplane.config.failsafe import unparsed
from controlplane.config.keys import ObjectKey
from controlplane.config.kinds import Changes, Kind, Parsed

log = logging.getLogger(__name__)

Publish = Callable[[Changes], None]


def parse_as(kind: Kind, raw: dict[str, Any]) -> Parsed:
    try:
        return parsing.parse_as(kind, raw)
    except Exception:
        return _after_bug(kind, raw, kind.group_kind.key("", "?"))


def parse(raw: object, unnamed: ObjectKey) -> Parsed:
    try:
        return parsing.parse(raw, unnamed)
    except Exception:
        return _after_bug(kinds.kind_written(raw), raw, unnamed)


def _after_bug(kind: Kind | None, raw: object, unnamed: ObjectKey) -> Parsed:
    parsed = unparsed(kind, raw, unnamed)
    log.exception("a bug raised while parsing", extra={"object": str(parsed.key)})
    return parsed
