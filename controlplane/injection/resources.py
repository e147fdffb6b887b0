"""The proxy's CPU and memory, and the number of Envoy workers that follows from them."""

import math
import re
from collections.abc import Mapping
from fractions import Fraction
from typing import NamedTuple

from controlplane.injection.fields import InjectionError, Object

_REQUEST_ANNOTATIONS = {"cpu": "sidecar.istio.io/proxyCPU", "memory": "sidecar.istio.io/proxyMemory"}
ANNOTATIONS = frozenset(name + suffix for name in _REQUEST_ANNOTATIONS.values() for suffix in ("", "Limit"))
_DEFAULTS = {"cpu": ("100m", "2"), "memory": ("128Mi", "1Gi")}
_MOST_WORKERS = 256
_UNITS = {
    **{unit: Fraction(1000) ** power for power, unit in enumerate(("n", "u", "m", "", *"kMGTPE"), -3)},
    **{f"{unit}i": Fraction(1024) ** power for power, unit in enumerate("KMGTPE", 1)},
}
_QUANTITY = re.compile(r"\+?([0-9]{1,20}(?:\.[0-9]{0,20})?|\.[0-9]{1,20})(?:([eE][-+]?[0-9]{1,2})|([A-Za-z]{0,2}))")


class Resources(NamedTuple):
    requirements: Object
    workers: int


class _Quantity(NamedTuple):
    amount: Fraction
    text: str


def proxy_resources(annotations: Mapping[str, str]) -> Resources:
    bounds = {resource: _bounds(resource, annotations) for resource in _DEFAULTS}
    requirements = {
        "requests": {resource: request.text for resource, (request, _) in bounds.items()},
        "limits": {resource: limit.text for resource, (_, limit) in bounds.items() if limit.amount},
    }
    cpu_limit = bounds["cpu"][1].amount or int(_DEFAULTS["cpu"][1])
    return Resources(requirements, min(math.ceil(cpu_limit), _MOST_WORKERS))


def _bounds(resource: str, annotations: Mapping[str, str]) -> tuple[_Quantity, _Quantity]:
    """The request and the limit. A limit of zero is no limit, and a default gives way to what the pod asks for."""
    request_name = _REQUEST_ANNOTATIONS[resource]
    limit_name = f"{request_name}Limit"
    request = _quantity(request_name, annotations.get(request_name, _DEFAULTS[resource][0]))
    limit = _quantity(limit_name, annotations.get(limit_name, _DEFAULTS[resource][1]))
    if not limit.amount or request.amount <= limit.amount:
        return request, limit
    if request_name not in annotations:
        return limit, limit
    if limit_name not in annotations:
        return request, request
    raise InjectionError(f"annotation {request_name} ({request.text}) is more than {limit_name} ({limit.text})")


def _quantity(annotation: str, text: str) -> _Quantity:
    match = _QUANTITY.fullmatch(text.strip())
    if not match or (match[3] or "") not in _UNITS:
        raise InjectionError(f"annotation {annotation}: {text!r:.80} is not a quantity, such as 500m or 256Mi")
    return _Quantity(Fraction(match[1] + (match[2] or "")) * _UNITS[match[3] or ""], match[0])
