"""Compiled values in words. Every tool and check uses these, so that the same thing reads the same everywhere."""

from collections.abc import Iterable, Sequence

from controlplane.model.access_rule import AccessRule, AllOf, Condition
from controlplane.model.names import ANY_ENDPOINT, INVALID_BACKEND, OVER_HTTP2, tls_subset
from controlplane.model.route import ANY_PATH, RequestMatch, Retries, TextMatch

ANY_REQUEST = "any request"
# Each kind of match as a statement, and as it follows "must".
_OPERATORS = {
    "exact": ("is", "be"),
    "prefix": ("starts with", "start with"),
    "segments": ("is within", "be within"),
    "regex": ("matches", "match"),
    "present": ("is present", "be set"),
}


def duration(nanoseconds: int) -> str:
    return f"{nanoseconds / 1e6:.12g}ms" if 0 < nanoseconds < 10**9 else f"{nanoseconds / 1e9:.12g}s"


def request_match(match: RequestMatch) -> str:
    def test(subject: str, text: TextMatch) -> str:
        return f"{subject} {_OPERATORS[text.kind][0]} {text.text}".rstrip()

    def header(name: str) -> str:
        return name.lstrip(":") if name.startswith((":", "@")) else f"header {name}"

    path = test("path", match.path) + (" in any case" if match.ignore_path_case else "")
    conditions = (
        *([path] if match.path != ANY_PATH else []),
        *(test(header(name), text) for name, text in match.headers),
        *(f"not ({test(header(name), text)})" for name, text in match.without_headers),
        *(test(f"query {name}", text) for name, text in match.query),
    )
    return " and ".join(conditions) or ANY_REQUEST


def connection_conditions(subnet: str, sni: str) -> tuple[str, ...]:
    """What a `tcp` or `tls` rule asks of a connection. The SNI "*" is any."""
    return (*([f"address is in {subnet}"] if subnet else []), *([f"TLS name is {sni}"] if sni != "*" else []))


def requirement(match: TextMatch, is_negated: bool = False) -> str:
    """What one condition asks of a value that has failed it, such as `must start with "/api"`."""
    text = "" if match.kind == "present" else f' "{match.text}"'
    return f"must {'not ' if is_negated else ''}{_OPERATORS[match.kind][1]}{text}"


def retry_policy(retries: Retries | None, is_sticky: bool = False) -> str:
    """A route `is_sticky` if it picks its endpoint by a hash."""
    if retries is None:
        return "none"
    conditions = (*retries.conditions, *map(str, retries.statuses))
    parts = (
        str(retries.attempts),
        retries.per_try_timeout and f" of {duration(retries.per_try_timeout)} each",
        f", on {'failures that are safe to retry' if conditions == Retries().conditions else ','.join(conditions)}",
        retries.backoff and f", with a backoff of {duration(retries.backoff)}",
        not retries.avoids_previous_hosts(is_sticky) and " (the same endpoint may be tried again)",
        retries.in_other_localities and " (also in other localities)",
    )
    return "".join(part for part in parts if isinstance(part, str))


def access_rule(rule: AccessRule) -> str:
    def test(condition: Condition) -> str:
        subject = " ".join((condition.attribute.name.lower().replace("_", " "), *condition.name))
        return f"{subject} is {'not ' if condition.is_negated else ''}{'|'.join(condition.values)}"

    def any_of(groups: Iterable[AllOf]) -> str:
        texts = [" and ".join(map(test, group)) for group in groups]
        return "" if not all(texts) else texts[0] if len(texts) == 1 else f"({' or '.join(texts) or 'never'})"

    return " and ".join(filter(None, map(any_of, (rule.sources, rule.operations)))) or ANY_REQUEST


def label_text(labels: Iterable[tuple[str, str]]) -> str:
    """Labels or a selector, as kubectl writes them."""
    return ",".join(f"{name}={value}" for name, value in sorted(labels))


def short_host(host: str) -> str:
    return host.partition(".svc.")[0]


def replacement(pattern: str, text: str) -> str:
    return f"{'the whole path' if pattern == '^.*$' else pattern} to {text}"


def subset(name: str) -> str:
    """One that no user can name stands for a way of calling the same endpoints."""
    if not name.startswith(ANY_ENDPOINT):
        return name
    protocols, _, certificate = name.partition("/")
    used = [word for mark, word in ((OVER_HTTP2, "HTTP/2"), (tls_subset(), "TLS")) if mark in protocols]
    return f"over {' and '.join(used)}" * bool(used) + f" as {certificate}" * bool(certificate)


def cluster(name: str) -> str:
    if not name.startswith("outbound|"):
        return "an invalid backend" if name == INVALID_BACKEND else name
    _, port, own, host = name.split("|")
    return f"{short_host(host)}:{port} {subset(own)}".rstrip()


def percentages(weights: Sequence[tuple[str, int]]) -> str:
    """Each name with its share of the weights."""
    total = sum(weight for _, weight in weights) or 1
    return ", ".join(f"{name} {100 * weight / total:.4g}%" for name, weight in weights)


def shares(weights: Sequence[tuple[str, int]]) -> str:
    """Weighted clusters. The subsets of one host name it once."""
    names = [cluster(name) for name, _ in weights]
    if len(names) == 1:
        return names[0]
    first = names[0].partition(" ")[0]
    if all(name.startswith(f"{first} ") for name in names):
        names[1:] = (name.removeprefix(f"{first} ") for name in names[1:])
    return percentages([(name, weight) for name, (_, weight) in zip(names, weights, strict=True)])
