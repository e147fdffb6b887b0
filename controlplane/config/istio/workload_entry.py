"""WorkloadEntry: a server that is no pod. A ServiceEntry's own `endpoints` have the same form."""

from typing import Annotated, Any

from controlplane.config.diagnostics import Code, Report
from controlplane.config.istio.load_balancer import LocalityText
from controlplane.config.keys import ObjectKey
from controlplane.config.meta import Meta, labels_of
from controlplane.config.schema.scalars import Port, address_or_name, between, matching, socket_path
from controlplane.config.schema.spec import IfBroken, NotSupported, Scalar, Spec, decode
from controlplane.model.endpoint import Locality
from controlplane.model.names import is_socket_path
from controlplane.model.value import Labels, Value

LEFT_OUT = "the endpoint is left out"
PortName = Annotated[
    str, matching(r"[a-zA-Z0-9](?:[-a-zA-Z0-9]{0,61}[a-zA-Z0-9])?", "a name of up to 63 letters, digits and hyphens")
]


class WorkloadEntry(Value, frozen=True):
    """A server that is no pod.

    `address` is an IP address, a DNS name or the path of a Unix socket. `ports` go by a Service's names for them.
    """

    key: ObjectKey
    address: str
    labels: Labels = frozenset()
    ports: tuple[tuple[str, int], ...] = ()
    locality: Locality = Locality()
    weight: int = 1
    service_account: str = ""

    @property
    def has_sidecar(self) -> bool:
        return dict(self.labels).get("security.istio.io/tlsMode", self.service_account and "istio") == "istio"


def _address(text: str) -> str:
    return text and (socket_path(text) if text.startswith("unix://") else address_or_name(text))


_DEFAULT = IfBroken("the default applies")


class WorkloadEntrySpec(Spec, frozen=True):
    address: Annotated[str, Scalar("string", _address)] = ""
    ports: dict[PortName, Port] = {}
    labels: dict[str, str] = {}
    locality: Annotated[LocalityText, _DEFAULT] = Locality()
    weight: Annotated[int, between(0, 2**32 - 1), _DEFAULT] = 1
    service_account: Annotated[str, matching(r"[-.a-z0-9]{0,253}", "a service account's name")] = ""
    network: Annotated[object, NotSupported("the address is taken to be reachable from every pod")] = None


def workload(
    spec: WorkloadEntrySpec, key: ObjectKey, more_labels: dict[str, str], report: Report
) -> WorkloadEntry | None:
    if spec.broken - {"locality", "weight"}:
        return None
    if not spec.address:
        code = Code.UNSUPPORTED_FIELD if spec.network else Code.INVALID_FIELD
        report.add(code, spec.at("address"), f"an address is required, as there are no other networks; {LEFT_OUT}")
        return None
    if spec.ports and is_socket_path(spec.address):
        report.add(Code.INVALID_FIELD, spec.at("ports"), f"a Unix socket has no ports; {LEFT_OUT}")
        return None
    labels = frozenset((spec.labels | more_labels).items())
    return WorkloadEntry(
        key, spec.address, labels, tuple(spec.ports.items()), spec.locality, spec.weight or 1, spec.service_account
    )


def parse(meta: Meta, raw: dict[str, Any], report: Report) -> WorkloadEntry | None:
    spec = decode(WorkloadEntrySpec, raw.get("spec") or {}, ("spec",), report, LEFT_OUT)
    return workload(spec, meta.key, labels_of(raw, report), report)
