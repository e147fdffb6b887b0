"""Counts and lists in a sentence."""

from collections.abc import Iterable


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


def some(items: Iterable[str], separator: str = ", ", most: int = 4) -> str:
    distinct = list(dict.fromkeys(items))
    if len(distinct) <= most + 1:
        return separator.join(distinct)
    return f"{separator.join(distinct[:most])} and {len(distinct) - most:,} more"
