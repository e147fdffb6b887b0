"""Envoy's log levels: reading the --level flag, setting them, and listing them."""

import re
from argparse import ArgumentTypeError
from collections.abc import Callable, Mapping

from meshctl.errors import CommandError

LEVELS = ("trace", "debug", "info", "warning", "error", "critical", "off")
_EVERY_LOGGER = ""


def level_list(text: str) -> dict[str, str]:
    """`LEVEL`, `LOGGER:LEVEL`, or several of them with commas."""
    wanted = {}
    for item in text.lower().split(","):
        logger, _, level = (part.strip() for part in item.rpartition(":"))
        level = "warning" if level == "warn" else level
        if level not in LEVELS:
            raise ArgumentTypeError(f"{level!r} is not a level: use {', '.join(LEVELS)}")
        wanted[_EVERY_LOGGER if logger in ("all", "level") else logger] = level
    return wanted


def apply_levels(post: Callable[[str], str], wanted: Mapping[str, str]) -> dict[str, str]:
    """Sets levels, and returns every logger's. One unknown logger leaves them all as they were."""
    levels = _parse(post("/logging"))
    named = {logger: level for logger, level in wanted.items() if logger != _EVERY_LOGGER}
    if unknown := sorted(named.keys() - levels.keys()):
        raise CommandError(f"this Envoy has no logger {unknown[0]!r}: leave out --level to list its loggers")
    if _EVERY_LOGGER in wanted:
        levels = _parse(post(f"/logging?level={wanted[_EVERY_LOGGER]}"))
    if named:
        levels = _parse(post("/logging?paths=" + ",".join(f"{logger}:{level}" for logger, level in named.items())))
    return levels


def _parse(listing: str) -> dict[str, str]:
    if not listing.startswith("active loggers:"):
        raise CommandError("the answer to POST /logging lists no loggers: is that Envoy's admin port?")
    return dict(re.findall(r"^  ([-\w./]+): (\w+)$", listing, re.MULTILINE | re.ASCII))
