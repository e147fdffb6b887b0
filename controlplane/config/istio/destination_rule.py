"""DestinationRule."""

from typing import Annotated, Any

from controlplane.config.diagnostics import Code, Report
from controlplane.config.istio.traffic_policy import TrafficPolicySpec, traffic_policy
from controlplane.config.meta import Meta, Visibility
from controlplane.config.routing.backend_policy import BackendPolicy, Subset
from controlplane.config.schema.scalars import DnsLabel, ExportTo, HostPattern, Selector
from controlplane.config.schema.spec import NARROWS, REQUIRED, IfBroken, Spec, decode


class _WorkloadSelector(Spec, frozen=True):
    match_labels: Annotated[Selector, NARROWS] = {}


_LEFT_OUT = IfBroken("the DestinationRule is left out")


class _SubsetSpec(Spec, frozen=True):
    name: Annotated[DnsLabel, REQUIRED] = ""
    labels: Annotated[dict[str, str], NARROWS] = {}
    traffic_policy: Annotated[TrafficPolicySpec | None, IfBroken("the default applies")] = None


class DestinationRuleSpec(Spec, frozen=True):
    host: Annotated[HostPattern, REQUIRED, _LEFT_OUT] = ""
    subsets: Annotated[tuple[_SubsetSpec, ...], IfBroken("the subset is left out")] = ()
    traffic_policy: TrafficPolicySpec | None = None
    export_to: Annotated[ExportTo, IfBroken("the entry is left out"), NARROWS] = ()
    workload_selector: Annotated[_WorkloadSelector | None, _LEFT_OUT, NARROWS] = None


def parse(meta: Meta, raw: dict[str, Any], report: Report) -> BackendPolicy | None:
    spec = decode(DestinationRuleSpec, raw.get("spec") or {}, ("spec",), report)
    if spec.broken & {"host", "workload_selector"}:
        return None
    subsets: dict[str, Subset] = {}
    for subset in spec.subsets:
        if subset.name in subsets:
            report.add(Code.INVALID_FIELD, subset.at("name"), f"{subset.name} is listed twice; the first is used")
        elif not subset.broken & {"name", "labels"}:
            labels, policy = frozenset(subset.labels.items()), traffic_policy(subset.traffic_policy, report)
            subsets[subset.name] = Subset(report.source(subset.where), subset.name, labels, policy)
    visibility = Visibility.of(spec.export_to, "export_to" in spec.broken, meta)
    selector = frozenset(spec.workload_selector.match_labels.items()) if spec.workload_selector else None
    if selector is not None:
        own = Visibility(frozenset({meta.namespace}))
        if spec.export_to and visibility != own:
            report.add(Code.NO_EFFECT, spec.at("exportTo"), "a rule with a workloadSelector stays in its own namespace")
        visibility = own
    policy = traffic_policy(spec.traffic_policy, report)
    return BackendPolicy(meta, meta.qualify(spec.host), visibility, policy, tuple(subsets.values()), selector)
