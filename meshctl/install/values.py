"""Reads the values that a command line gives, as Helm reads them, and checks them."""

import argparse
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from controlplane.config.diagnostics import Code, Diagnostic, FieldPath, Report, Severity, field_name
from controlplane.config.keys import CONFIG_MAP
from controlplane.config.parsing import parse
from controlplane.config.schema.spec import decode
from controlplane.injection import read_defaults
from meshctl import defaults
from meshctl.arguments import documents_in, read_file_argument
from meshctl.errors import CommandError
from meshctl.install import settings
from meshctl.install.chart import Values, complete, injection_defaults, overlay, value_at
from meshctl.install.values_spec import ValuesSpec
from meshctl.output.terminal import tell

_TEXT = r"(?:\\.|[^\\,])*"
_ASSIGNMENT = re.compile(rf"(?s)((?:\\.|[^\\=,])+)=(?:\{{((?:\\.|[^\\}}])*)\}}|({_TEXT}))(?:,|\Z)")
_STEP = re.compile(r"(?s)((?:\\.|[^\\.\[])+)((?:\[[0-9]{1,3}\])*)(?:\.(?!\Z)|\Z)")
_WORDS = {"true": True, "false": False, "null": None}
_REFUSED = (Code.UNKNOWN_FIELD, Code.UNSUPPORTED_FIELD, Code.UNUSABLE_VALUE)
_MOST_MISTAKES = 10


class GivenValues(NamedTuple):
    """`places` has the file and line, or the flag, of each value."""

    values: Values
    places: dict[FieldPath, str]


def given_values(args: argparse.Namespace) -> GivenValues:
    """What the flags of `arguments.add_values_flags` say. A later file wins, and `--set` wins over them all."""
    values: Values = {}
    places: dict[FieldPath, str] = {}
    for name in args.values_files:
        data, origin = read_file_argument(name)
        if not data.strip():  # As a redirection leaves it when its command fails.
            tell("warning", f"{origin} is empty, so it gives no values")
        for given in read_values(data, origin):
            values, places = overlay(values, given.values), places | given.places
    for flag, lines in (("--set", args.set_values), ("--set-string", args.set_strings)):
        for path, value in (found for line in lines for found in _assignments(flag, line)):
            values, places[path] = _assigned(values, path, value), flag
    for name, flag, image in (("image", "--image", args.image), ("envoyImage", "--envoy-image", args.envoy_image)):
        if image:
            values[name], places[(name,)] = image, flag
    return GivenValues(values, places)


def read_values(data: bytes, origin: str) -> Iterator[GivenValues]:
    for content, lines in documents_in(data, origin):
        if not isinstance(content, dict):
            raise CommandError(f"{origin}:{lines[()]}: values are a map, with lines of the form NAME: VALUE")
        if content.get("kind") == "IstioOperator":
            raise CommandError(
                f"{origin} is an IstioOperator; `meshctl install --from-istio FILE` turns it into values"
            )
        yield GivenValues(content, {path: f"{origin}:{line}" for path, line in lines.items() if path})


def _whole(pattern: re.Pattern[str], text: str) -> list[re.Match[str]] | None:
    """The matches, if the text consists of them."""
    found = list(pattern.finditer(text))
    return found if text and "".join(match[0] for match in found) == text else None


def _unescaped(text: str) -> str:
    return re.sub(r"(?s)\\(.)", r"\1", text)


def _assignments(flag: str, line: str) -> Iterator[tuple[FieldPath, object]]:
    def typed(text: str) -> object:
        if flag == "--set" and re.fullmatch("0|-?[1-9][0-9]{0,17}", text):
            return int(text)
        return _WORDS[text.lower()] if flag == "--set" and text.lower() in _WORDS else _unescaped(text)

    if not (assignments := _whole(_ASSIGNMENT, line)):
        raise CommandError(f"{flag}: {line!r:.200} is not KEY=VALUE; a comma in a value needs a backslash before it")
    for key, items, scalar in (assignment.groups() for assignment in assignments):
        if not (steps := _whole(_STEP, key)):
            raise CommandError(f"{flag}: {key!r:.200} is not a key such as gateways.edge.service.ports[0].port")
        path: FieldPath = ()
        for step in steps:
            path += (_unescaped(step[1]), *map(int, re.findall("[0-9]+", step[2])))
        value = typed(scalar) if items is None else [typed(item) for item in re.findall(f"({_TEXT}),", f"{items},")]
        yield path, [] if items == "" else value


def _assigned(holder: Any, path: FieldPath, value: object) -> Any:
    if not path:
        return value
    if isinstance(step := path[0], str):
        entries = holder if isinstance(holder, dict) else {}
        return entries | {step: _assigned(entries.get(step), path[1:], value)}
    items = list(holder) if isinstance(holder, list) else []
    items += [None] * (step + 1 - len(items))
    items[step] = _assigned(items[step], path[1:], value)
    return items


def nested(path: FieldPath, value: object) -> Values:
    return dict(_assigned({}, path, value))


def check_values(values: Values, places: dict[FieldPath, str]) -> list[str]:
    """Raises for values that cannot be acted on, and returns warnings about the settings among them."""

    def line(path: FieldPath, found: Diagnostic) -> str:
        # A setting's message goes on to say what the server would do without it.
        message = "there is no such value" if found.code is Code.UNKNOWN_FIELD else found.message.partition("; ")[0]
        near = [path[:length] for length in range(len(path), 0, -1)] + [
            key for key in places if key[: len(path)] == path
        ]
        place = next((f"{places[key]}: " for key in near if key in places), "")
        return f"{place}{field_name(path)}: {message} ({found.hint})"

    whole = complete(values)
    findings = _shape_findings(whole) or _settings_findings(whole)
    mistakes = [line(*finding) for finding in findings if is_mistake(finding[1])]
    if mistakes:
        raise CommandError("; ".join(mistakes[:_MOST_MISTAKES]) + "; and more" * (len(mistakes) > _MOST_MISTAKES))
    read_defaults(injection_defaults(values))
    return [line(*finding) for finding in findings]


def is_mistake(found: Diagnostic) -> bool:
    return found.code.severity is Severity.ERROR or found.code in _REFUSED


def _shape_findings(whole: Values) -> list[tuple[FieldPath, Diagnostic]]:
    written = whole
    for path in settings.ENTRIES.values():
        if value_at(whole, path) == {}:
            written = overlay(written, nested(path, None))
    report = Report(CONFIG_MAP.key("", defaults.VALUES_CONFIG_MAP))
    decode(ValuesSpec, written, (), report)
    mistakes = [(found.path, found) for found in report.diagnostics if is_mistake(found)]
    # Each gateway inherits a mistake in gatewayDefaults.
    shared = {path[1:] for path, _ in mistakes if path[:1] == ("gatewayDefaults",)}
    return [(path, found) for path, found in mistakes if path[:1] != ("gateways",) or path[2:] not in shared]


def _settings_findings(whole: Values) -> list[tuple[FieldPath, Diagnostic]]:
    config_map = settings.config_map(defaults.NAMESPACE, settings.as_data(settings.entries(whole)))
    diagnostics = parse(config_map, CONFIG_MAP.key(defaults.NAMESPACE, defaults.NAME)).diagnostics
    return [((*settings.ENTRIES[str(found.path[1])], *found.path[2:]), found) for found in diagnostics]
