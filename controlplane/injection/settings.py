"""What a pod's annotations ask of its sidecar."""

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from ipaddress import ip_network

from controlplane.config.kubernetes.namespace import OUTBOUND_DISCOVERY
from controlplane.injection.fields import InjectionError
from controlplane.injection.resources import Quantity, Resources, quantity

INJECT = "sidecar.istio.io/inject"
DRAIN_SECONDS = "meshctl.io/drain-seconds"
LOG_LEVELS = ("trace", "debug", "info", "warning", "error", "critical", "off")
LOG_LEVEL = "sidecar.istio.io/logLevel"
_REWRITE_PROBES = "sidecar.istio.io/rewriteAppHTTPProbers"
_TRAFFIC = "traffic.sidecar.istio.io/"
_OUR_CONCERN = re.compile(
    r"([^/]+\.)?((sidecar|proxy|inject|prometheus)\.istio|meshctl)\.io/.*|istio\.io/reroute-virtual-interfaces"
)
_REQUEST_ANNOTATIONS = {"cpu": "sidecar.istio.io/proxyCPU", "memory": "sidecar.istio.io/proxyMemory"}
RESOURCE_ANNOTATIONS = frozenset(name + suffix for name in _REQUEST_ANNOTATIONS.values() for suffix in ("", "Limit"))


def _port(text: str) -> str:
    if not (re.fullmatch("[0-9]{1,5}", text) and 0 < int(text) < 65536):
        raise ValueError("a port from 1 to 65535")
    return str(int(text))


def _network(text: str) -> str:
    try:
        # Python accepts any text at all as an IPv6 zone, and prints it back.
        return str(ip_network("" if "%" in text else text, strict=False))
    except ValueError:
        raise ValueError("a CIDR, such as 10.0.0.0/8") from None


def _interface(text: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9_][-A-Za-z0-9_.]{0,14}", text):
        raise ValueError("the name of a network interface")
    return text


# For each annotation, the flag of `meshctl proxy init` and how to read one item of its list.
_CAPTURE: dict[str, tuple[str, Callable[[str], str]]] = {
    f"{_TRAFFIC}includeInboundPorts": ("--include-inbound-ports", _port),
    f"{_TRAFFIC}excludeInboundPorts": ("--exclude-inbound-ports", _port),
    f"{_TRAFFIC}includeOutboundPorts": ("--include-outbound-ports", _port),
    f"{_TRAFFIC}excludeOutboundPorts": ("--exclude-outbound-ports", _port),
    f"{_TRAFFIC}includeOutboundIPRanges": ("--include-outbound-cidrs", _network),
    f"{_TRAFFIC}excludeOutboundIPRanges": ("--exclude-outbound-cidrs", _network),
    f"{_TRAFFIC}excludeInterfaces": ("--exclude-interfaces", _interface),
}
_ALL_BY_DEFAULT = ("--include-inbound-ports", "--include-outbound-cidrs")
ACTED_ON = {INJECT, OUTBOUND_DISCOVERY, DRAIN_SECONDS, LOG_LEVEL, _REWRITE_PROBES, *_CAPTURE, *RESOURCE_ANNOTATIONS}


@dataclass(frozen=True)
class Settings:
    capture: Mapping[str, tuple[str, ...]]  # By flag.
    resources: Resources
    log_level: str | None
    rewrite_probes: bool
    drain_seconds: int | None

    def captures_inbound(self, port: int) -> bool:
        included = self.capture.get("--include-inbound-ports")
        excluded = self.capture.get("--exclude-inbound-ports", ())
        return (included is None or str(port) in included) and str(port) not in excluded


def read_settings(annotations: Mapping[str, str]) -> Settings:
    drain = _checked(annotations, DRAIN_SECONDS, "[0-9]{1,5}", "a number of seconds")
    level = _checked(annotations, LOG_LEVEL, "|".join((*LOG_LEVELS, "warn")), f"one of {', '.join(LOG_LEVELS)}")
    _checked(annotations, OUTBOUND_DISCOVERY, "ALL|ON_DEMAND", "ALL or ON_DEMAND")  # The control plane acts on it.
    rewrite = _checked(annotations, _REWRITE_PROBES, "(?i)true|false", "true or false") or "true"
    return Settings(
        capture=dict(_capture(annotations)),
        resources=_resources(annotations),
        log_level=level,
        rewrite_probes=rewrite.lower() == "true",
        drain_seconds=None if drain is None else int(drain),
    )


def has_no_effect(annotation: str) -> bool:
    """Whether it is meant for a sidecar, and meshctl does not act on it."""
    return annotation not in ACTED_ON and bool(_OUR_CONCERN.fullmatch(annotation))


def without_effect(annotations: Mapping[str, str]) -> Iterator[str]:
    for name in sorted(annotations):
        if has_no_effect(name):
            yield f"annotation {name:.317} has no effect on a meshctl sidecar"


def _checked(annotations: Mapping[str, str], name: str, pattern: str, expected: str) -> str | None:
    value = annotations.get(name)
    if value is not None and not re.fullmatch(pattern, value):
        raise InjectionError(f"annotation {name}: {value!r:.80} is not {expected}")
    return value


def _capture(annotations: Mapping[str, str]) -> Iterator[tuple[str, tuple[str, ...]]]:
    for name, (flag, read) in _CAPTURE.items():
        if name not in annotations or (annotations[name].strip() == "*" and flag in _ALL_BY_DEFAULT):
            continue
        items = []
        for item in filter(None, map(str.strip, annotations[name].split(","))):
            try:
                items.append(read(item))
            except ValueError as expected:
                raise InjectionError(f"annotation {name}: {item!r:.80} is not {expected}") from None
        yield flag, tuple(items)


def _resources(annotations: Mapping[str, str]) -> Resources:
    def written(suffix: str) -> dict[str, Quantity]:
        names = {resource: name + suffix for resource, name in _REQUEST_ANNOTATIONS.items()}
        return {
            key: quantity(f"annotation {name}", annotations[name]) for key, name in names.items() if name in annotations
        }

    return Resources(written(""), written("Limit")).over(Resources())
