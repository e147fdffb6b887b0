"""Puts differences into words. One that has no words of its own is given Envoy's name for the field."""

import re
from collections.abc import Callable, Sequence
from typing import Generic, NamedTuple, TypeVar

from google.protobuf.message import Message

from controlplane.render.protobuf import encode
from meshctl.output.words import some
from meshctl.tools.diff.fields import HIDDEN, NONE, Difference, differences

M = TypeVar("M", bound=Message)
_VERSION = re.compile(rb"#[0-9a-f]{20}")


class Said(NamedTuple):
    setting: str
    before: str | None = None
    after: str | None = None

    @property
    def text(self) -> str:
        return self.setting if self.before is None else f"{self.setting} {self.before} -> {self.after}".lstrip()


class Term(NamedTuple, Generic[M]):
    """A name for the fields whose paths match. `value` reads them as one value, and must leave none of them out.

    One that `is_minor` follows from other settings or has no effect on traffic, and is mentioned only if it is alone.
    """

    setting: str
    paths: str
    value: Callable[[M], str] | None = None
    unset: str = NONE
    is_minor: bool = False


def said(before: M, after: M, terms: Sequence[Term[M]]) -> list[Said]:
    """Something for every difference."""
    left, major, minor = differences(_unversioned(before), _unversioned(after)), list[Said](), list[Said]()
    for term in terms:
        if not (own := [each for each in left if re.search(term.paths, each.path)]):
            continue
        words = Said(term.setting, term.value(before), term.value(after)) if term.value else _of_fields(term, own)
        if words.before is None or words.before != words.after:
            (minor if term.is_minor else major).append(words)
            left = [each for each in left if each not in own]
    if left:
        major.append(Said(f"Envoy's {some(map(_of_field, left), '; ')}"))
    return major or minor


def _unversioned(message: M) -> M:
    """The name of a secret that is in files ends with its user's version, which changes with any other field."""
    content, count = _VERSION.subn(b"#" * 21, encode(message))
    return type(message).FromString(content) if count else message


def _of_fields(term: Term[M], own: list[Difference]) -> Said:
    if len(own) > 1 or not term.paths.endswith("$"):
        tails = (
            each._replace(path=re.split(term.paths, each.path)[-1].lstrip(".") or each.path.rpartition(".")[2])
            for each in own
        )
        return Said(f"{term.setting}: {some(map(_of_field, tails), '; ')}")
    _, before, after = own[0]
    if before == after or HIDDEN in (before, after):
        return Said(f"{term.setting} changes")
    return Said(term.setting, *(term.unset if each == NONE else each for each in (before, after)))


def _of_field(difference: Difference) -> str:
    path, before, after = difference
    path = re.sub(r"\.?typed_config\b", "", path).lstrip(".") or "config"
    return f"{path} changes" if before == after or HIDDEN in (before, after) else f"{path} {before} -> {after}"
