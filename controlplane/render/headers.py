"""Header edits."""

import re

from envoy.config.core.v3 import base_pb2
from envoy.config.route.v3 import route_components_pb2

from controlplane.model.route import HeaderEdits, Headers

_PLAIN_VARIABLES = (
    "DOWNSTREAM_REMOTE_ADDRESS DOWNSTREAM_DIRECT_REMOTE_ADDRESS DOWNSTREAM_LOCAL_ADDRESS "
    "DOWNSTREAM_REMOTE_ADDRESS_WITHOUT_PORT DOWNSTREAM_DIRECT_REMOTE_ADDRESS_WITHOUT_PORT "
    "DOWNSTREAM_LOCAL_ADDRESS_WITHOUT_PORT DOWNSTREAM_REMOTE_PORT DOWNSTREAM_LOCAL_PORT "
    "UPSTREAM_HOST UPSTREAM_REMOTE_ADDRESS UPSTREAM_CLUSTER REQUESTED_SERVER_NAME ROUTE_NAME "
    "HOSTNAME PROTOCOL START_TIME RESPONSE_CODE RESPONSE_CODE_DETAILS RESPONSE_FLAGS"
).split()
# Envoy refuses a whole route table for one `%` that it cannot read, so only these pass as variables.
_VARIABLE_OR_PERCENT = re.compile(rf"(%(?:{'|'.join(_PLAIN_VARIABLES)}|(?:REQ|RESP)\(:?[-\w]+\))%)|%%?", re.ASCII)


def _header(name: str, value: str, replace: bool) -> base_pb2.HeaderValueOption:
    escaped = _VARIABLE_OR_PERCENT.sub(lambda found: found[1] or "%%", value)
    option = base_pb2.HeaderValueOption
    return option(
        header=base_pb2.HeaderValue(key=name, value=escaped),
        append_action=option.OVERWRITE_IF_EXISTS_OR_ADD if replace else option.APPEND_IF_EXISTS_OR_ADD,
        keep_empty_value=not value,
    )


def _additions(edits: HeaderEdits) -> list[base_pb2.HeaderValueOption]:
    return [_header(*pair, replace=True) for pair in edits.set] + [_header(*pair, replace=False) for pair in edits.add]


def set_header_edits(
    message: route_components_pb2.Route | route_components_pb2.WeightedCluster.ClusterWeight, headers: Headers
) -> None:
    message.request_headers_to_add.extend(_additions(headers.request))
    message.request_headers_to_remove.extend(headers.request.remove)
    message.response_headers_to_add.extend(_additions(headers.response))
    message.response_headers_to_remove.extend(headers.response.remove)
