"""Regular expressions for a policy's CIDR blocks, peer identities and paths.

Envoy's CEL knows no addresses, so a block is matched against text such as `1.2.3.4:80` and `[fd00::1]:80`. An identity
is `spiffe://TRUST-DOMAIN/ns/NAMESPACE/sa/ACCOUNT`. Both kinds are kept small: CEL takes no regex whose program is over
100 instructions.
"""

import ipaddress
import re
from collections.abc import Iterator

from controlplane.model.access_rule import Pattern, is_path_template

SCHEME = "spiffe://"

_ANY_GROUP = "[0-9a-f]+"
_NOT_SLASH = "[!-.0-~]"
_ANYTHING = r"\C*"
_SLASH = "(?:/|%2[Ff]|%5[Cc])"
_PARAMETERS = "(?:;[^/]*)?"
_OPERATORS = {"{*}": "[^/]+", "{**}": _ANYTHING}

# A `.` or `..` that is still there after normalisation. Such a path could lead anywhere.
HIDDEN_DOT_SEGMENT = rf"{_ANYTHING}{_SLASH}(?:\.|%2[Ee]){{1,2}}(?:(?:{_SLASH}|;){_ANYTHING})?"


def block_prefix(block: str) -> str | None:
    """The text that starts every address of the block and no other, if there is one. It costs less than a regex."""
    address, _, bits = block.partition("/")
    if ":" in address or bits not in ("8", "16", "24", "32"):
        return None
    return ".".join(address.split(".")[: int(bits) // 8]) + (":" if bits == "32" else ".")


def block_regexes(block: str) -> list[str]:
    """Regexes of which one is found in each address of the block, and none in any other."""
    network = ipaddress.ip_network(block)
    first, last = network.network_address.packed, network.broadcast_address.packed
    if network.version == 4:
        octets = [_decimal(low, high) for low, high in zip(first, last, strict=True)]
        return ["^" + "[.]".join(octets) + ":"]
    bounds = [(int.from_bytes(first[i : i + 2]), int.from_bytes(last[i : i + 2])) for i in range(0, 16, 2)]
    return list(dict.fromkeys(_ipv6_spellings(bounds)))


def _decimal(low: int, high: int) -> str:
    if (low, high) == (0, 255):
        return "[0-9]+"
    by_tens: dict[str, str] = {}
    for text in map(str, range(low, high + 1)):
        by_tens[text[:-1]] = by_tens.get(text[:-1], "") + text[-1]
    return "(?:" + "|".join(f"{tens}[{units}]" for tens, units in by_tens.items()) + ")"


def _hexadecimal(low: int, high: int) -> str:
    """Matches a range that is aligned to a power of two, written without leading zeros."""
    if low == high:
        return f"{low:x}"
    if high - low == 0xFFFF:
        return _ANY_GROUP
    width = len(f"{high:x}")
    pairs = zip(f"{low:0{width}x}", f"{high:x}", strict=True)
    digits = "".join(f"[{''.join(f'{n:x}' for n in range(int(a, 16), int(b, 16) + 1))}]" for a, b in pairs)
    return f"(?:{digits}|[0-9a-f]{{1,{width - 1}}})" if low == 0 and width > 1 else digits


def _ipv6_spellings(bounds: list[tuple[int, int]]) -> Iterator[str]:
    """A regex for each place where `::` may stand for zeros among the groups that the block restricts."""
    groups = [_hexadecimal(low, high) for low, high in bounds]
    restricted = sum(group != _ANY_GROUP for group in groups)
    yield r"^\[" + ":".join(groups[:restricted]) + (r"[]:]" if restricted else "")
    for start in range(restricted):
        for end in range(start + 1, 9):
            if all(low == 0 for low, _ in bounds[start:end]):
                yield r"^\[" + ":".join(groups[:start]) + "::" + ":".join(groups[end:]) + r"\]"


def _glob(value: str) -> str:
    return f"{_NOT_SLASH}*".join(map(re.escape, value.split("*")))


def namespace_regex(value: str) -> str:
    """Matches the end of an identity."""
    return f"/ns/{_glob(value)}/sa/{_NOT_SLASH}+$"


def trust_domain_regex(value: str) -> str:
    """Matches the start of an identity."""
    return f"^{SCHEME}{_glob(value)}/"


def _segments(path: str, separator: str) -> str:
    return separator.join(_OPERATORS.get(segment) or re.escape(segment) for segment in path.split("/"))


def template_regex(path: str) -> str:
    return _segments(path, "/")


def any_reading_regex(path: str) -> str:
    """Matches whatever an application might take for this path.

    Envoy normalises a path as RFC 3986 says. Many applications go further: they merge slashes, decode `%2F`, or drop
    `;parameters`. A rule that denies requests must hold for those readings too.
    """
    kind, text = ("exact", path) if is_path_template(path) else Pattern.of(path)
    before = _ANYTHING if kind in ("any", "suffix") else ""
    after = _ANYTHING if kind == "prefix" else _PARAMETERS
    return before + _segments(text, f"(?:{_PARAMETERS}{_SLASH})+") + after
