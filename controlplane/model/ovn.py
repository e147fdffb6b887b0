"""What an OVN northbound database should hold, and what came of writing it."""

from typing import NamedTuple

from controlplane.model.tls import KeyPair
from controlplane.model.value import Value


class Problem(NamedTuple):
    """Why something could not be written. `reason` is one word in CamelCase."""

    reason: str
    message: str


class OvnSettings(Value, frozen=True):
    """The servers of the one `northbound` database to write to. `owner` marks this installation's rows there."""

    owner: str
    northbound: tuple[str, ...]
    switches: tuple[str, ...]
    routers: tuple[str, ...]
    tls_secret: str


class OvnCredentials(Value, frozen=True):
    key_pair: KeyPair
    roots: bytes


class LoadBalancerRow(Value, frozen=True):
    """A Load_Balancer. `name` tells it from its Service's others, and `vips` has the backends of each."""

    name: str
    protocol: str
    vips: dict[str, tuple[str, ...]]
    selection_fields: tuple[str, ...]
    options: dict[str, str]
    is_for_node_ports: bool


class OvnPlan(Value, frozen=True):
    """What the database should hold. `services` has the rows of each NAMESPACE/NAME."""

    settings: OvnSettings
    credentials: OvnCredentials | None
    services: dict[str, tuple[LoadBalancerRow, ...]]


class OvnOutcome(Value, frozen=True):
    """What came of a plan: the problems of each of its `services`, and those that are `shared` by all."""

    shared: tuple[Problem, ...]
    services: dict[str, tuple[Problem, ...]]
