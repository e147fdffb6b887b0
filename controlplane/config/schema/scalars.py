"""Checked types for fields. Their limits are Envoy's, so that what passes here is accepted there."""

import ipaddress
import re
from decimal import Decimal
from typing import Annotated

import re2

from controlplane.config.diagnostics import Code
from controlplane.config.schema.spec import Invalid, Scalar, lenient
from controlplane.model.value import Nanoseconds

MAX_INT32 = 2**31 - 1
MAX_REGEX_PROGRAM_SIZE = 32768  # The sidecar's bootstrap sets the same.

_MILLISECOND = 10**6
_UNITS = {"ns": 1, "us": 10**3, "µs": 10**3, "μs": 10**3, "ms": 10**6, "s": 10**9, "m": 60 * 10**9, "h": 3600 * 10**9}
_MAX_DURATION = 25 * 365 * 24 * _UNITS["h"]
_DURATION_PART = re.compile(r"([0-9]{1,20}(?:\.[0-9]{0,20})?|\.[0-9]{1,20})(ns|us|µs|μs|ms|s|m|h)")
_DURATION = "a number and a unit, such as 250ms, 1.5s or 2m"
_ADDRESS = "an address such as 10.0.0.7 or fd00::7, with no port, brackets or zone"
_LABEL = r"[a-z0-9](?:[-a-z0-9]{0,61}[a-z0-9])?"
_LABEL_IN_WORDS = "a name of up to 63 lower-case letters, digits and hyphens"
_HOST_LABEL = r"[-a-z0-9_]{1,63}"
_HOST = re.compile(rf"{_HOST_LABEL}(?:\.{_HOST_LABEL})*")
_TOKEN = r"[-!#$%&'*+.^_`|~0-9A-Za-z]{1,1024}"


def between(low: float, high: float) -> Scalar:
    def check(number: float) -> float:
        if not low <= number <= high:
            hint = f"raise it to at least {low}" if number < low else f"lower it to at most {high}"
            raise Invalid(f"{number} is not between {low} and {high}", hint)
        return number

    form = f"a number from {low} to {high}, with no quotes and no unit"
    return Scalar("integer" if isinstance(low, int) else "number", check, form, (("minimum", low), ("maximum", high)))


def _repair(text: str, pattern: re.Pattern[str]) -> str:
    """The hint for a text that does not match."""
    if not text:
        return "fill it in, or leave it out"
    if pattern.fullmatch(text.strip()):
        return "remove the white space around it"
    if pattern.fullmatch(text.lower()):
        return "write it in lower case"
    valid = start.end() if (start := pattern.match(text)) else 0
    return f"correct it from character {valid + 1} on, where it reads {text[valid : valid + 20]!r}"


def matching(pattern: str, what: str, lower: bool = False) -> Scalar:
    compiled = re.compile(pattern)

    def check(text: str) -> str:
        if not compiled.fullmatch(text):
            raise Invalid(f"{text!r:.80} is not {what}", _repair(text, compiled))
        return text.lower() if lower else text

    return Scalar("string", check, what, (("pattern", f"^(?:{pattern})$"),))


def _duration_or_zero(text: str) -> Nanoseconds:
    if text != "0" and (not text or len(text) > 100 or _DURATION_PART.sub("", text)):
        raise Invalid(f"{text!r:.80} is not a duration", f"write {_DURATION}")
    total = int(sum(Decimal(amount) * _UNITS[unit] for amount, unit in _DURATION_PART.findall(text)))
    if 0 < total < _MILLISECOND:
        raise Invalid(f"{text} is less than 1ms", "check the unit: ms is milliseconds, us microseconds")
    return Nanoseconds(min(total, _MAX_DURATION))  # Either is for ever.


def duration(text: str) -> Nanoseconds:
    if total := _duration_or_zero(text):
        return total
    raise Invalid("the duration must be at least 1ms", "leave the field out to get its default")


def ip_address(text: str) -> str:
    """The one spelling of an address that something can be reached at."""
    try:
        address = ipaddress.ip_address(text)
    except ValueError:
        raise Invalid(f"{text!r:.80} is not an IP address", f"write {_ADDRESS}") from None
    address = getattr(address, "ipv4_mapped", None) or address
    if address.is_unspecified or "%" in text:
        raise Invalid(f"{text!r:.80} is not the address of a host", f"write {_ADDRESS}")
    return str(address)


def subnet(text: str) -> str:
    """The one spelling of a range of addresses. An address alone is a range of one."""
    try:
        if "%" not in text:
            return str(ipaddress.ip_network(text, strict=False))
    except ValueError:
        pass
    raise Invalid(
        f"{text!r:.80} is not an IP address or a range such as 10.0.0.0/8", "write ADDRESS/BITS, with no star or zone"
    )


def host_name(text: str) -> str:
    host = text.lower().removesuffix(".")
    if len(host) > 253 or not _HOST.fullmatch(host):
        raise Invalid(f"{text!r:.80} is not a host name", "leave out any scheme, port or path")
    return host


def address_or_name(text: str) -> str:
    return ip_address(text) if ":" in text or re.fullmatch(r"[0-9.]+", text) else host_name(text)


def socket_path(text: str) -> str:
    """What follows `unix://`."""
    path = text.removeprefix("unix://")
    if not re.fullmatch(r"[/@][ -~]{0,105}[!-.0-~]", path):
        hint = "write unix:///PATH or unix://@NAME, in at most 107 characters"
        raise Invalid(f"{text!r:.80} is not the absolute path of a socket, or an abstract socket", hint)
    return path


def bind_address(text: str) -> str:
    """An address or a Unix socket to listen on, or nothing for every address."""
    if text.startswith("unix://"):
        return socket_path(text)
    return "" if text in ("", "0.0.0.0", "::") else ip_address(text)


def host_pattern(text: str) -> str:
    if text == "*":
        return text
    if text.count(":") > 1 and re.fullmatch(r"[0-9a-fA-F:.]+", text):
        hint = "use a name; a ServiceEntry can give one to the address"
        raise Invalid("meshctl takes no IPv6 address as a host", hint, Code.UNUSABLE_VALUE)
    if not text.startswith("*"):
        return host_name(text)
    try:
        return "*" + host_name("x" + text[1:])[1:] if text != "*." else host_name(text)
    except Invalid:
        hint = "keep one star, at the start, and leave out any port or path"
        code = Code.UNUSABLE_VALUE if text == "*." else Code.INVALID_FIELD  # In Istio it matches nothing.
        raise Invalid(f"{text!r:.80} is not a host name or a wildcard such as *.example.com", hint, code) from None


def regex(pattern: str) -> str:
    if not pattern:
        raise Invalid("the regular expression is empty", "write .* to match anything")
    sizes = []
    # Envoy reads a pattern as Latin-1 or as UTF-8, depending on its version and a runtime flag.
    for encoding in (re2.Options.Encoding.UTF8, re2.Options.Encoding.LATIN1):
        options = re2.Options()
        options.log_errors, options.encoding = False, encoding
        try:
            sizes.append(re2.compile(pattern.encode(), options).programsize)
        except re2.error as error:
            reason = error.args[0].decode(errors="replace") if isinstance(error.args[0], bytes) else error
            hint = "RE2 has no look-around or back-references"
            raise Invalid(f"RE2 cannot compile this: {reason!s:.200}", hint) from None
    if max(sizes) > MAX_REGEX_PROGRAM_SIZE:
        raise Invalid(
            "the regular expression is too large", "lower its counts of repetitions, or split it over several matches"
        )
    return pattern


def _header_value(text: str) -> str:
    # Envoy takes 16 KiB, and every percent sign may have to be doubled.
    if len(text.encode()) > 8000 or re.search(r"[\0-\x08\n-\x1f\x7f]", text):
        hint = "shorten it, or keep it on one line; in YAML, a block that starts with | ends in a line break"
        raise Invalid("a header value holds at most 8000 bytes, and no control characters", hint)
    return text


Port = Annotated[int, between(1, 65535)]
Count = Annotated[int, between(0, MAX_INT32)]
UnsignedCount = Annotated[int, between(0, 2**32 - 1)]
Percent = Annotated[float, between(0.0, 100.0)]
WholePercent = Annotated[int, between(0, 100)]
Duration = Annotated[Nanoseconds, Scalar("string", duration, _DURATION)]
DurationOrZero = Annotated[Nanoseconds, Scalar("string", _duration_or_zero, _DURATION)]
LenientDuration = Annotated[Nanoseconds, lenient(Scalar("string", duration, _DURATION))]
LenientDurationOrZero = Annotated[Nanoseconds, lenient(Scalar("string", _duration_or_zero, _DURATION))]
IpAddress = Annotated[str, Scalar("string", ip_address, _ADDRESS)]
HostName = Annotated[str, Scalar("string", host_name, "a name such as api.example.com")]
HostPattern = Annotated[str, Scalar("string", host_pattern, "a Service's name, or a host such as api.example.com")]
DNS_LABEL = matching(_LABEL, _LABEL_IN_WORDS)
DnsLabel = Annotated[str, DNS_LABEL]
OptionalDnsLabel = Annotated[str, matching(f"(?:{_LABEL})?", _LABEL_IN_WORDS)]
# Istio's check of a DNS label lets capitals pass. They are compared as they are written.
AnyCaseLabel = Annotated[str, matching(f"(?ai){_LABEL}", "a name of up to 63 letters, digits and hyphens")]
ExportTo = tuple[Annotated[str, matching(rf"[.*~]|{_LABEL}", "a namespace, '.' or '*'")], ...]
TOKEN = matching(_TOKEN, "a name without spaces or separators")
Token = Annotated[str, TOKEN]
HEADER_NAME = matching(f":?{_TOKEN}", "a header name", lower=True)
HeaderName = Annotated[str, HEADER_NAME]
HEADER_VALUE = Scalar("string", _header_value)
HeaderValue = Annotated[str, HEADER_VALUE]
QUERY_NAME = matching(r"(?s).{1,255}", "a query parameter's name of 1 to 255 characters")
QueryName = Annotated[str, QUERY_NAME]
FilePath = Annotated[str, matching(r"[^\0-\x1f\x7f~]{0,1024}", "the path of a file, with no tilde")]
SecretName = Annotated[str, matching(r"(?:[a-z0-9][-a-z0-9.]{0,252})?", "a Secret's name")]
PeerName = Annotated[str, matching(r"[!-~]{1,2048}", "a DNS name or a URI")]
Subnet = Annotated[str, Scalar("string", subnet)]
Selector = dict[
    Annotated[str, matching(r"[^*]+", "a label's name")],
    Annotated[str, matching(r"[^*]*", "a label's value; a selector has no wildcards")],
]
