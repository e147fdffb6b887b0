"""Fault injection. It is in every listener whose routes come by RDS, and does nothing until a route has a fault."""

from envoy.extensions.filters.http.fault.v3 import fault_pb2

from controlplane.model.route import Route
from controlplane.render.filters import FilterModule, HttpFilter, PerFilterConfig
from controlplane.render.protobuf import fractional_percent, pack

FAULT_FILTER = "envoy.filters.http.fault"
_FAULTS = HttpFilter(name=FAULT_FILTER, typed_config=pack(fault_pb2.HTTPFault()))


def _for_route(route: Route) -> PerFilterConfig | None:
    if not (route.delay or route.abort):
        return None
    fault = fault_pb2.HTTPFault()
    if delay := route.delay:
        fault.delay.fixed_delay.FromNanoseconds(delay.duration)
        fault.delay.percentage.CopyFrom(fractional_percent(delay.percent))
    if abort := route.abort:
        fault.abort.percentage.CopyFrom(fractional_percent(abort.percent))
        if abort.is_grpc:
            fault.abort.grpc_status = abort.status
        else:
            fault.abort.http_status = abort.status
    return FAULT_FILTER, pack(fault)


FILTER = FilterModule(for_listener=lambda context: None if context.proxy.inline else _FAULTS, for_route=_for_route)
