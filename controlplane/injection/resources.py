"""A container's requests and limits, from the installation's defaults and what a pod asks for."""

import math
import re
from collections.abc import Mapping
from fractions import Fraction
from typing import NamedTuple

from controlplane.injection.fields import InjectionError, Object

_WORKERS_WITHOUT_LIMIT = 2
_MOST_WORKERS = 256
_UNITS = {
    **{unit: Fraction(1000) ** power for power, unit in enumerate(("n", "u", "m", "", *"kMGTPE"), -3)},
    **{f"{unit}i": Fraction(1024) ** power for power, unit in enumerate("KMGTPE", 1)},
}
_QUANTITY = re.compile(r"\+?([0-9]{1,20}(?:\.[0-9]{0,20})?|\.[0-9]{1,20})(?:([eE][-+]?[0-9]{1,2})|([A-Za-z]{0,2}))")


class Quantity(NamedTuple):
    amount: Fraction
    text: str
    source: str  # Where it is written, for errors.


def quantity(source: str, written: object) -> Quantity:
    match = _QUANTITY.fullmatch(str(written).strip())
    if not match or (match[3] or "") not in _UNITS:
        raise InjectionError(f"{source}: {written!r:.80} is not a quantity, such as 500m or 256Mi")
    return Quantity(Fraction(match[1] + (match[2] or "")) * _UNITS[match[3] or ""], match[0], source)


class Resources(NamedTuple):
    """A limit of zero is no limit."""

    requests: Mapping[str, Quantity] = {}
    limits: Mapping[str, Quantity] = {}

    @classmethod
    def read(cls, source: str, requests: Mapping[str, object], limits: Mapping[str, object]) -> "Resources":
        return cls(
            {name: quantity(f"{source}.requests.{name}", value) for name, value in requests.items()},
            {name: quantity(f"{source}.limits.{name}", value) for name, value in limits.items()},
        )

    def over(self, defaults: "Resources") -> "Resources":
        """These, completed from the defaults. A default gives way where a request would be more than its limit."""
        requests, limits = {**defaults.requests, **self.requests}, {**defaults.limits, **self.limits}
        for name, request in requests.items():
            if not ((limit := limits.get(name)) and 0 < limit.amount < request.amount):
                continue
            if name not in self.requests:
                requests[name] = limit
            elif name not in self.limits:
                limits[name] = request
            else:
                raise InjectionError(f"{request.source} ({request.text}) is more than {limit.source} ({limit.text})")
        return Resources(requests, limits)

    @property
    def requirements(self) -> Object:
        requests = {name: request.text for name, request in self.requests.items()}
        limits = {name: limit.text for name, limit in self.limits.items() if limit.amount}
        return {key: values for key, values in (("requests", requests), ("limits", limits)) if values}

    def limit(self, name: str) -> Fraction:
        return self.limits[name].amount if name in self.limits else Fraction(0)

    @property
    def workers(self) -> int:
        return min(math.ceil(self.limit("cpu")) or _WORKERS_WITHOUT_LIMIT, _MOST_WORKERS)
