"""The fields in which two Envoy messages differ, in words. A field that has no `Term` keeps Envoy's name."""

import itertools
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Generic, NamedTuple, TypeVar

from google.protobuf import any_pb2, descriptor_pool, message_factory
from google.protobuf.descriptor import FieldDescriptor
from google.protobuf.message import Message

from controlplane.model.words import duration
from controlplane.render.protobuf import encode
from meshctl.output.terminal import some

NONE = "none"
HIDDEN = "(not shown)"
_LONGEST_VALUE = 80
_UNLIMITED = 2**32 - 1
M = TypeVar("M", bound=Message)
_VERSION = re.compile(rb"#[0-9a-f]{20}")


class Difference(NamedTuple):
    """One field that differs. Both values are `HIDDEN` where they cannot or must not be shown."""

    path: str
    before: str
    after: str


def differences(before: Message, after: Message, path: str = "") -> list[Difference]:
    """The fields that differ. Unequal messages always have one, even if our copy of their type lacks it."""
    if before == after:
        return []
    fields = {field.number: field for message in (before, after) for field, _ in message.ListFields()}
    found = [difference for _, field in sorted(fields.items()) for difference in _of_field(before, after, field, path)]
    return found or [Difference(path, HIDDEN, HIDDEN)]


def _of_field(before: Message, after: Message, field: FieldDescriptor, path: str) -> Iterator[Difference]:
    path = f"{path}.{field.name}" if path else field.name
    old, new = getattr(before, field.name), getattr(after, field.name)
    if not field.is_repeated:
        if field.has_presence:
            old, new = old if before.HasField(field.name) else None, new if after.HasField(field.name) else None
        yield from _of_value(old, new, field, path)
    elif field.message_type is None:
        if list(old) != list(new):
            shown = (", ".join(_shown(value, field) for value in values) or NONE for values in (old, new))
            yield Difference(path, *shown)
    elif field.message_type.GetOptions().map_entry:
        yield from _of_entries(old, new, field.message_type.fields_by_name["value"], path)
    elif "name" in field.message_type.fields_by_name and all(map(_have_names, (old, new))):
        named = [{entry.name: entry for entry in values} for values in (old, new)]
        yield from _of_entries(named[0], named[1], field, path)
        orders = [[name for name in one if name in other] for one, other in (named, named[::-1])]
        if orders[0] != orders[1]:
            yield Difference(path, *map(", ".join, orders))
    else:
        for position, pair in enumerate(itertools.zip_longest(old, new)):
            yield from _of_value(*pair, field=field, path=f"{path}[{position}]" if position else path)


def _have_names(messages: Any) -> bool:
    return len({message.name for message in messages} - {""}) == len(messages)


def _of_entries(old: Mapping[Any, Any], new: Mapping[Any, Any], field: FieldDescriptor, path: str) -> list[Difference]:
    keys = sorted({*old, *new})
    return [difference for key in keys for difference in _of_value(old.get(key), new.get(key), field, f"{path}[{key}]")]


def _of_value(old: Any, new: Any, field: FieldDescriptor, path: str) -> list[Difference]:
    """The differences within one field. None is a value that is not there."""
    if old == new:
        return []
    either = new if old is None else old
    if not isinstance(either, Message) or _is_one_value(either):
        return [Difference(path, _shown(old, field), _shown(new, field))]
    is_in_both = old is not None and new is not None
    if isinstance(either, any_pb2.Any) and either.type_url:
        old, new = _opened(old), _opened(new)
        either = new if old is None else old
        if is_in_both and type(old) is not type(new):
            return [Difference(path, old.DESCRIPTOR.name, new.DESCRIPTOR.name)]
    found = differences(type(either)() if old is None else old, type(either)() if new is None else new, path)
    if is_in_both:
        return found or [Difference(path, HIDDEN, HIDDEN)]
    return found or [Difference(path, *(NONE if value is None else "set" for value in (old, new)))]


def _opened(packed: Any) -> Any:
    """Whatever packed it has imported its type."""
    if packed is None:
        return None
    descriptor = descriptor_pool.Default().FindMessageTypeByName(packed.type_url.rpartition("/")[2])
    return message_factory.GetMessageClass(descriptor).FromString(packed.value)


def _is_one_value(message: Message) -> bool:
    descriptor = message.DESCRIPTOR
    return descriptor.file.name.endswith(("/wrappers.proto", "/duration.proto", "/percent.proto"))


def _shown(value: Any, field: FieldDescriptor) -> str:
    if value is None or value == "":
        return NONE
    if isinstance(value, bytes) or field.name == "inline_string":
        return HIDDEN  # Keys are given in this way.
    if field.enum_type:
        return str(getattr(field.enum_type.values_by_number.get(value), "name", value))
    text = shown(value)
    return text if len(text) <= _LONGEST_VALUE else text[:_LONGEST_VALUE] + "..."


def shown(value: Any) -> str:
    """A number, a duration or a share."""
    match value.DESCRIPTOR.name if isinstance(value, Message) else None:
        case "Duration":
            return duration(value.ToNanoseconds()) if value.ByteSize() else NONE
        case "FractionalPercent":
            return f"{value.numerator / (1, 100, 10_000)[value.denominator]:g}%"
        case "Percent":
            return f"{value.value:g}%"
        case None if isinstance(value, bool):
            return "on" if value else "off"
        case None:
            return "unlimited" if value == _UNLIMITED else str(value)
        case _:
            return shown(value.value)


class SettingChange(NamedTuple):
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


def setting_changes(before: M, after: M, terms: Sequence[Term[M]]) -> list[SettingChange]:
    """The differences in the words of these terms. None is left out."""
    left = differences(_unversioned(before), _unversioned(after))
    major, minor = list[SettingChange](), list[SettingChange]()
    for term in terms:
        if not (own := [difference for difference in left if re.search(term.paths, difference.path)]):
            continue
        words = (
            SettingChange(term.setting, term.value(before), term.value(after))
            if term.value
            else _term_wording(term, own)
        )
        if words.before is None or words.before != words.after:
            (minor if term.is_minor else major).append(words)
            left = [difference for difference in left if difference not in own]
    if left:
        major.append(SettingChange(f"Envoy's {some(map(_field_text, left), '; ')}"))
    return major or minor


def _unversioned(message: M) -> M:
    """The name of a secret that is in files ends with its user's version, which changes with any other field."""
    content, count = _VERSION.subn(b"#" * 21, encode(message))
    return type(message).FromString(content) if count else message


def _term_wording(term: Term[M], own: list[Difference]) -> SettingChange:
    if len(own) > 1 or not term.paths.endswith("$"):
        tails = (
            difference._replace(
                path=re.split(term.paths, difference.path)[-1].lstrip(".") or difference.path.rpartition(".")[2]
            )
            for difference in own
        )
        return SettingChange(f"{term.setting}: {some(map(_field_text, tails), '; ')}")
    _, before, after = own[0]
    if before == after or HIDDEN in (before, after):
        return SettingChange(f"{term.setting} changes")
    return SettingChange(term.setting, *(term.unset if value == NONE else value for value in (before, after)))


def _field_text(difference: Difference) -> str:
    path, before, after = difference
    path = re.sub(r"\.?typed_config\b", "", path).lstrip(".") or "config"
    return f"{path} changes" if before == after or HIDDEN in (before, after) else f"{path} {before} -> {after}"
