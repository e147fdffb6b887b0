"""Injected delays and aborts. The filter is always in place and does nothing until a route says so."""

from envoy.extensions.filters.http.fault.v3 import fault_pb2
from google.protobuf.any_pb2 import Any

from controlplane.model.route import Abort, Delay
from controlplane.render.protobuf import pack, share

FAULT_FILTER = "envoy.filters.http.fault"


def fault_config(delay: Delay | None = None, abort: Abort | None = None) -> Any:
    fault = fault_pb2.HTTPFault()
    if delay:
        fault.delay.fixed_delay.FromNanoseconds(delay.duration)
        fault.delay.percentage.CopyFrom(share(delay.percent))
    if abort:
        fault.abort.percentage.CopyFrom(share(abort.percent))
        if abort.is_grpc:
            fault.abort.grpc_status = abort.status
        else:
            fault.abort.http_status = abort.status
    return pack(fault)
