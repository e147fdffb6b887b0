"""Reads Istio's configuration by rules. A field that no rule takes, and that is not a default, is listed."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple, TypeVar

from controlplane.config.diagnostics import FieldPath, field_name
from meshctl.errors import CommandError
from meshctl.install.chart import Values
from meshctl.tools.from_istio.hints import hint_for

T = TypeVar("T")
_TYPE_NAMES = {dict: "a map", list: "a list", str: "text", bool: "true or false", int: "a whole number"}


class Field(NamedTuple):
    """A value in Istio's configuration. `origin` is the file or the object that has it."""

    origin: str
    path: FieldPath
    value: Any

    def __str__(self) -> str:
        return ": ".join(filter(None, (self.origin, field_name(self.path))))

    @property
    def name(self) -> str:
        return str(self.path[-1])

    def of(self, kind: type[T], default: T) -> T:
        if self.value is None:
            return default
        if type(self.value) is not kind:
            raise CommandError(f"{self} must be {_TYPE_NAMES[kind]}, not {self.value!r:.60}")
        return self.value

    def at(self, *names: str) -> "Field":
        found = self
        for name in names:
            found = Field(self.origin, (*found.path, name), found.of(dict, {}).get(name))
        return found

    def entries(self) -> list["Field"]:
        return [self.at(name) for name in self.of(dict, {})]

    def items(self) -> list["Field"]:
        return [Field(self.origin, (*self.path, index), item) for index, item in enumerate(self.of(list, []))]

    def as_text(self) -> str:
        """Istio's charts quote whatever is written for a label, an annotation or a list of ports."""
        if isinstance(self.value, bool | int | float):
            return str(self.value).lower()
        return self.of(str, "")


Rule = Callable[[Field], object]
# By the name of a field: what to do with it, or the rules for its own fields.
Rules = Mapping[str, "Rule | Rules"]


def skip(_: Field) -> None:
    """The rule for a field that is read elsewhere, or that Istio or Kubernetes fills in."""


def is_empty(value: object) -> bool:
    return all(map(is_empty, value.values())) if isinstance(value, dict) else value in (None, "", [])


def is_default(value: object, default: object) -> bool:
    """A tuple has the defaults of several versions of Istio."""
    return is_empty(value) or value in (default if isinstance(default, tuple) else (default,))


class Conversion:
    """The values so far, where each came from, and what to do about each field that has no match."""

    def __init__(self, *, is_rendered: bool) -> None:
        self.is_rendered = is_rendered
        self.values: Values = {}
        self.places: dict[FieldPath, str] = {}
        self.unmatched: dict[str, str] = {}

    def set(self, path: tuple[str, ...], value: object, source: Field | None = None) -> None:
        holder = self.values
        for name in path[:-1]:
            holder = holder.setdefault(name, {})
        holder[path[-1]] = value
        if source:
            self.places[path] = str(source)

    def copy_to(self, *path: str, default: object = None) -> Rule:
        def copy(field: Field) -> None:
            if not is_default(field.value, None if path in self.places else default):  # It may undo an earlier one.
                self.set(path, field.value, field)

        return copy

    def if_on(self, path: tuple[str, ...], value: object) -> Rule:
        """The rule for a switch that means this value."""

        def switch(field: Field) -> None:
            if field.of(bool, False):
                self.set(path, value, field)

        return switch

    def no_match(self, field: Field, hint: str = "") -> None:
        self.unmatched[str(field)] = hint or hint_for(field.path)

    def chosen(self, fields: Iterable[Field], is_istios_own: Callable[[Field], object]) -> Iterator[Field]:
        """Leaves out what Istio's charts write by themselves. In a file somebody chose even that, so it is listed."""
        for field in fields:
            if not is_istios_own(field):
                yield field
            elif not self.is_rendered:
                self.no_match(field, "it changes what Istio's charts write, and meshctl's writes its own; remove it")

    def read(self, parent: Field, rules: Rules, defaults: Mapping[str, object] = {}) -> None:
        for field in parent.entries():
            rule, default = rules.get(field.name), defaults.get(field.name)
            if field.value is None:
                continue
            if callable(rule):
                rule(field)
            elif rule is not None or isinstance(default, dict):
                self.read(field, rule or {}, default if isinstance(default, dict) else {})
            elif not is_default(field.value, default):
                self.no_match(field)
