"""Plans are Secrets and reports are Leases, in a namespace that only the leader and the agents write to."""

import asyncio
import base64
import hashlib
import ipaddress
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any, Generic, NamedTuple, TypeVar

import msgspec

from controlplane.config.diagnostics import Report
from controlplane.config.keys import SECRET, GroupKind
from controlplane.config.kinds import Changes, Kind
from controlplane.config.meta import Meta
from controlplane.kube.api import OWNER_LABELS, api_path
from controlplane.kube.client import KubeClient
from controlplane.providers.haproxy.plan import NodeReport, Placement
from controlplane.sources.kubernetes import KubernetesSource

T = TypeVar("T")

NAMESPACE = "meshctl-haproxy"
SECRETS = api_path("", "secrets", NAMESPACE)
LEASES = api_path("coordination.k8s.io", "leases", NAMESPACE)
HEARTBEAT_SECONDS = 4
LOST_SECONDS = 20
_PLAN_TYPE = "meshctl.io/haproxy-plan"
_REPORT = "meshctl.io/report"


class HaproxyPlan(NamedTuple):
    """What the agents must do for one Ingress.

    `routing` is encoded, so that an address stays with its Ingress even if another version cannot read the rest.
    """

    placement: Placement
    routing: bytes

    def __repr__(self) -> str:
        return f"Plan({self.placement})"  # The rest holds keys.

    @property
    def name(self) -> str:
        """After the address, so that the API server refuses to give one out twice."""
        return ipaddress.ip_address(self.placement.address).exploded.replace(":", "-")

    @property
    def digest(self) -> str:
        return hashlib.sha256(msgspec.json.encode(self.placement) + self.routing).hexdigest()[:16]

    def as_secret(self, version: str | None) -> dict[str, Any]:
        return {
            "metadata": {"name": self.name, "labels": OWNER_LABELS, "resourceVersion": version},
            "type": _PLAN_TYPE,
            "data": {"placement": msgspec.json.encode(self.placement), "routing": self.routing},
        }


def as_lease(node: str, report: NodeReport) -> dict[str, Any]:
    annotations = {_REPORT: msgspec.json.encode(report).decode()}
    now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
    return {
        "metadata": {"name": node, "labels": OWNER_LABELS, "annotations": annotations},
        "spec": {"holderIdentity": node, "leaseDurationSeconds": LOST_SECONDS, "renewTime": now},
    }


class CachedObject(NamedTuple, Generic[T]):
    """An object as the watch last showed it. `value` is None if it cannot be read."""

    created: str
    version: str
    value: T | None


def _plan(raw: dict[str, Any]) -> HaproxyPlan | None:
    placement, routing = (base64.b64decode(raw["data"][entry]) for entry in ("placement", "routing"))
    plan = HaproxyPlan(msgspec.json.decode(placement, type=Placement), routing)
    return plan if plan.name == raw["metadata"]["name"] else None


def _report(raw: dict[str, Any]) -> NodeReport:
    report = msgspec.json.decode(raw["metadata"]["annotations"][_REPORT], type=NodeReport)
    networks = (ipaddress.ip_interface(network.partition("%")[0]) for network in report.networks)
    return NodeReport(tuple(map(str, networks)), report.plans)


class Informer(Generic[T]):
    """The objects of one kind, by name."""

    def __init__(
        self, client: KubeClient, kind: Kind, read: Callable[[dict[str, Any]], T | None], on_change: Callable[[], None]
    ) -> None:
        self.objects: dict[str, CachedObject[T]] = {}
        self.listed = asyncio.Event()
        self._read, self._on_change = read, on_change
        self._source = KubernetesSource(client, [kind._replace(parse=self._parse, only_own_namespace=True)], NAMESPACE)

    @property
    def is_current(self) -> bool:
        return self.listed.is_set() and not self._source.staleness

    def version(self, name: str) -> str | None:
        return self.objects[name].version if name in self.objects else None

    async def run(self) -> None:
        await self._source.run(self._publish, self.listed.set)

    def _parse(self, meta: Meta, raw: dict[str, Any], _: Report) -> CachedObject[T]:
        try:
            value = self._read(raw)
        except (KeyError, ValueError, msgspec.DecodeError):
            value = None
        return CachedObject(meta.created, raw["metadata"]["resourceVersion"], value)

    def _publish(self, changes: Changes) -> None:
        for key, parsed in changes.items():
            if parsed and isinstance(parsed.value, CachedObject):
                self.objects[key.name] = parsed.value
            else:
                self.objects.pop(key.name, None)
        self._on_change()


def plans(client: KubeClient, on_change: Callable[[], None]) -> Informer[HaproxyPlan]:
    return Informer(client, Kind(SECRET, field_selector=f"type={_PLAN_TYPE}"), _plan, on_change)


def reports(client: KubeClient, on_change: Callable[[], None]) -> Informer[NodeReport]:
    return Informer(client, Kind(GroupKind("coordination.k8s.io", "Lease")), _report, on_change)
