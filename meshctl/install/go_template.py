"""The part of Go's template language, and of Helm's functions, that the chart is written in.

It lets `meshctl install` render the chart with no helm. Tests compare the two.
"""

import collections
import json
import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from meshctl.errors import CommandError
from meshctl.output.yamltext import to_yaml

_ACTION = re.compile(r"(?s)(?:\s*\{\{-\s|\{\{)\s*(.*?)\s*(?:\s-\}\}\s*|\}\})")
_TOKEN = re.compile(r'"(?:\\.|[^"\\])*"|[()|,]|[^\s()|,]+')
_CONSTANTS = {"true": True, "false": False, "nil": None}
_KINDS: dict[str, type] = {"invalid": type(None), "map": dict}
_Scope = collections.ChainMap[str, Any]  # The variables, with the cursor under the name ".".


class _Action(NamedTuple):
    """The words between braces. A block also has a `body`, and what follows its `else`."""

    words: list[str]
    body: "list[_Node]"
    otherwise: "list[_Node]"


_Node = str | _Action


def _parse(pieces: Iterator[tuple[int, str]]) -> tuple[list[_Node], list[_Node]]:
    """The nodes up to the next `end`: those before an `else`, and those after it. Odd pieces are actions."""
    nodes: list[_Node] = []
    for position, piece in pieces:
        if position % 2 == 0:
            nodes.append(piece)
            continue
        match words := _TOKEN.findall(piece):
            case ["/*", *_]:
                pass
            case ["end"]:
                break
            case ["else"]:
                return nodes, _parse(pieces)[0]
            case ["else", *condition]:
                return nodes, [_Action(condition, *_parse(pieces))]
            case ["if" | "with" | "range" | "define", *_]:
                nodes.append(_Action(words, *_parse(pieces)))
            case _:
                nodes.append(_Action(words, [], []))
    return nodes, []


def _to_json(value: object) -> str:
    if isinstance(value, float) and value.is_integer():  # Go writes 2.0 as 2, and a flag takes only that.
        value = int(value)
    text = json.dumps(value, sort_keys=True, separators=(",", ":"), ensure_ascii=False)
    return re.sub("[<>&\x7f-\x9f\u2028\u2029]", lambda found: f"\\u{ord(found[0]):04x}", text)


def _set(target: dict[str, Any], key: str, value: object) -> dict[str, Any]:
    target[key] = value
    return target


def _fail(message: str) -> None:
    raise CommandError(message)


_FUNCTIONS: dict[str, Any] = {
    "and": lambda *values: next((value for value in values if not value), values[-1]),
    "or": lambda *values: next(filter(None, values), values[-1]),
    "not": lambda value: not value,
    "eq": lambda left, right: left == right,
    "ne": lambda left, right: left != right,
    "default": lambda fallback, value: value or fallback,
    "ternary": lambda yes, no, condition: yes if condition else no,
    "kindIs": lambda kind, value: isinstance(value, _KINDS[kind]),
    "fail": _fail,
    "list": lambda *items: list(items),
    "dict": lambda *items: dict(zip(items[::2], items[1::2], strict=True)),
    "get": lambda source, key: source.get(key, ""),
    "hasKey": lambda source, key: key in source,
    "omit": lambda source, *keys: {key: value for key, value in source.items() if key not in keys},
    "set": _set,
    "unset": lambda target, key: target.pop(key, None),
    "printf": lambda form, *values: form % values,
    "replace": lambda old, new, text: text.replace(old, new),
    "hasPrefix": lambda prefix, text: text.startswith(prefix),
    "trimPrefix": lambda prefix, text: text.removeprefix(prefix),
    "regexMatch": lambda pattern, text: bool(re.search(pattern, text)),
    "regexReplaceAll": lambda pattern, text, new: re.sub(pattern, new, text),
    "nindent": lambda width, text: f"\n{text}".replace("\n", "\n" + " " * width),
    "toJson": _to_json,
    "toYaml": to_yaml,
}


class Templates:
    """Templates by name, with those that they define."""

    def __init__(self, sources: Mapping[str, str]) -> None:
        self._functions = _FUNCTIONS | {"include": self.render}
        self._named = {name: _parse(enumerate(_ACTION.split(text)))[0] for name, text in sources.items()}
        for node in [node for nodes in self._named.values() for node in nodes]:
            if isinstance(node, _Action) and node.words[0] == "define":
                self._named[json.loads(node.words[1])] = node.body

    def render(self, name: str, cursor: object) -> str:
        return "".join(self._run(self._named[name], collections.ChainMap({".": cursor, "$": cursor})))

    def _run(self, nodes: list[_Node], scope: _Scope) -> Iterator[str]:
        for node in nodes:
            if isinstance(node, str):
                yield node
                continue
            match node.words:
                case ["define", _]:
                    pass
                case ["if" | "with" as keyword, *words]:
                    value = self._pipeline(iter(words), scope)
                    inner = scope.new_child({".": value} if value and keyword == "with" else {})
                    yield from self._run(node.body if value else node.otherwise, inner)
                case ["range", *words]:
                    yield from self._range(words, node.body, scope)
                case [variable, ":=" | "=" as operator, *words]:
                    holder = next(frame for frame in scope.maps if operator == ":=" or variable in frame)
                    holder[variable] = self._pipeline(iter(words), scope)
                case words:
                    # Go prints other types in ways of its own, so the chart passes them through toJson.
                    yield "".join([self._pipeline(iter(words), scope)])

    def _range(self, words: list[str], body: list[_Node], scope: _Scope) -> Iterator[str]:
        start = words.index(":=") + 1 if ":=" in words else 0
        variables = [word for word in words[:start] if word.startswith("$")]
        source = self._pipeline(iter(words[start:]), scope) or []
        for key, value in sorted(source.items()) if isinstance(source, dict) else enumerate(source):
            named = dict(zip(reversed(variables), (value, key), strict=False))
            yield from self._run(body, scope.new_child({".": value, **named}))

    def _pipeline(self, words: Iterator[str], scope: _Scope) -> Any:
        """The value of the words up to a closing parenthesis. Each command's is the last argument of the next."""
        commands: list[list[Any]] = [[]]
        for word in words:
            if word == ")":
                break
            if word == "|":
                commands.append([])
            else:
                commands[-1].append(self._pipeline(words, scope) if word == "(" else self._operand(word, scope))
        piped: list[Any] = []
        for first, *rest in commands:
            arguments = [argument() if callable(argument) else argument for argument in rest]
            piped = [first(*arguments, *piped) if callable(first) else first]
        return piped[0]

    def _operand(self, word: str, scope: _Scope) -> Any:
        if word[0] not in ".$":
            if word[0] in '"0123456789':
                return json.loads(word)
            return _CONSTANTS[word] if word in _CONSTANTS else self._functions[word]
        variable, *fields = word.split(".")
        value = scope[variable or "."]
        for field in filter(None, fields):
            value = value.get(field)
        return value
