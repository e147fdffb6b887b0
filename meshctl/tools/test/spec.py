"""The fields of a RoutingTest. Users keep these in their repositories, so none may ever change its meaning."""

from typing import Annotated, Literal

from controlplane.config.schema.scalars import DnsLabel, HostPattern, OptionalDnsLabel, Port, between, matching
from controlplane.config.schema.spec import REQUIRED, Invalid, Irrelevant, Scalar, Spec


def _weight(number: float) -> float:
    if not 0 < number < 2**32:
        raise Invalid(f"{number} is not a weight", "write a number above 0, and leave out what gets no traffic")
    return number


_Text = Annotated[str, matching(r"(?s).+", "allowed to be empty")]


class ExpectedOutcome(Spec, frozen=True):
    """What must be true of an outcome. The lists must also be covered: each of their items gets some traffic."""

    status: Annotated[int, between(100, 599)] | None = None
    allowed: bool | None = None
    denied: bool | None = None
    host: HostPattern | None = None
    subset: OptionalDnsLabel | None = None
    subsets: tuple[DnsLabel, ...] | None = None
    pods: tuple[_Text, ...] | None = None
    port: Port | None = None
    mtls: bool | None = None
    path: _Text | None = None
    authority: _Text | None = None
    location: _Text | None = None


class WeightedExpectation(ExpectedOutcome, frozen=True):
    weight: Annotated[float, Scalar("number", _weight), REQUIRED] = 1.0


class Expectation(ExpectedOutcome, frozen=True):
    weights: tuple[WeightedExpectation, ...] | None = None


class RequestSpec(Spec, frozen=True):
    url: Annotated[str, REQUIRED] = ""
    method: str = "GET"
    headers: dict[str, str] = {}
    via: str = ""


class CaseSpec(Spec, frozen=True, rename={"caller": "from"}):
    name: str = ""
    caller: _Text = ""
    request: Annotated[RequestSpec, REQUIRED] = RequestSpec()
    expect: Annotated[Expectation, REQUIRED] = Expectation()


class _RoutingTestSpec(Spec, frozen=True, rename={"caller": "from"}):
    caller: _Text = ""
    cases: Annotated[tuple[CaseSpec, ...], REQUIRED] = ()


class _RoutingTestMetadata(Spec, frozen=True):
    name: Annotated[_Text, REQUIRED] = ""
    namespace: OptionalDnsLabel = ""
    labels: Irrelevant = None
    annotations: Irrelevant = None


class RoutingTest(Spec, frozen=True):
    api_version: Annotated[Literal["meshctl.io/v1"], REQUIRED] = "meshctl.io/v1"
    kind: Annotated[Literal["RoutingTest"], REQUIRED] = "RoutingTest"
    metadata: Annotated[_RoutingTestMetadata, REQUIRED] = _RoutingTestMetadata()
    spec: Annotated[_RoutingTestSpec, REQUIRED] = _RoutingTestSpec()
