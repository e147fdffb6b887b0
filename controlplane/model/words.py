"""Compiled values, spelt much as users write them."""

from collections.abc import Iterable, Sequence

from controlplane.model.access_rule import AccessRule, AllOf, Condition
from controlplane.model.route import ANY_PATH, RequestMatch, TextMatch

_OPERATORS = {
    "exact": "is",
    "prefix": "starts with",
    "segments": "is within",
    "regex": "matches",
    "present": "is present",
}


def duration(nanoseconds: int) -> str:
    return f"{nanoseconds / 1e6:.12g}ms" if 0 < nanoseconds < 10**9 else f"{nanoseconds / 1e9:.12g}s"


def cluster(name: str) -> str:
    if not name.startswith("outbound|"):
        return name
    _, port, subset, host = name.split("|")
    return f"{short_host(host)}:{port}" + (f" {subset}" if subset not in ("", "*") else "")


def short_host(host: str) -> str:
    return host.partition(".svc.")[0]


def shares(weights: Sequence[tuple[str, int]]) -> str:
    total = sum(weight for _, weight in weights)
    if len(weights) == 1:
        return cluster(weights[0][0])
    # The subsets of one host name it once.
    first = cluster(weights[0][0]).partition(" ")[0]
    names = [cluster(name) for name, _ in weights]
    if all(name.startswith(f"{first} ") for name in names):
        names[1:] = (name.removeprefix(f"{first} ") for name in names[1:])
    return ", ".join(f"{name} {100 * weight / total:.4g}%" for name, (_, weight) in zip(names, weights, strict=True))


def request_match(match: RequestMatch) -> str:
    def test(subject: str, text: TextMatch) -> str:
        return f"{subject} {_OPERATORS[text.kind]} {text.text}".rstrip()

    def header(name: str) -> str:
        return name.lstrip(":") if name.startswith((":", "@")) else f"header {name}"

    path = test("path", match.path) + (" in any case" if match.ignore_path_case else "")
    conditions = (
        *([path] if match.path != ANY_PATH else []),
        *(test(header(name), text) for name, text in match.headers),
        *(f"not ({test(header(name), text)})" for name, text in match.without_headers),
        *(test(f"query {name}", text) for name, text in match.query),
    )
    return " and ".join(conditions) or "any request"


def access_rule(rule: AccessRule) -> str:
    def condition(each: Condition) -> str:
        subject = " ".join((each.attribute.name.lower().replace("_", " "), *each.name))
        return f"{subject} is {'not ' if each.is_negated else ''}{'|'.join(each.values)}"

    def any_of(groups: Iterable[AllOf]) -> str:
        each = [" and ".join(map(condition, group)) for group in groups]
        return "" if not all(each) else each[0] if len(each) == 1 else f"({' or '.join(each) or 'never'})"

    return " and ".join(filter(None, map(any_of, (rule.sources, rule.operations)))) or "any request"


def spelt(labels: Iterable[tuple[str, str]]) -> str:
    return ",".join(f"{name}={value}" for name, value in sorted(labels))
