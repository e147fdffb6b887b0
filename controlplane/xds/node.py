"""Reads who a client says it is from the `Node` of its first request."""

import ipaddress
import re

from envoy.config.core.v3 import base_pb2

from controlplane.model.proxy import Proxy
from controlplane.xds.messages import ProtocolError

_NODE_ID = re.compile(r"(sidecar|router|node)~([^~]{1,64})~([^~]{1,253})\.([-a-z0-9]{1,63})~[^~]{0,300}")
_MAX_ADDRESSES = 16
_DEFAULT_DRAIN_SECONDS = 45


def _address(text: str) -> str:
    try:
        address = ipaddress.ip_address(text.strip())
    except ValueError:
        address = None
    if address is None or address.is_unspecified or "%" in text:
        raise ProtocolError(f"{text!r:.80} in the node's id or INSTANCE_IPS is not a host's IP address")
    return str(address)


def proxy_of(node: base_pb2.Node) -> Proxy:
    parts = _NODE_ID.fullmatch(node.id)
    if parts is None:
        raise ProtocolError(
            f"the node id {node.id!r:.120} is not sidecar~IP~POD.NAMESPACE~DOMAIN or router~... or node~..."
        )
    role, address, name, namespace = parts.groups()
    metadata = node.metadata.fields
    others = metadata["INSTANCE_IPS"].string_value.split(",") if "INSTANCE_IPS" in metadata else []
    labels = metadata["LABELS"].struct_value.fields.items() if "LABELS" in metadata else ()
    node_name = metadata["NODE_NAME"].string_value if "NODE_NAME" in metadata else ""
    if role == "node" and not 0 < len(node_name) <= 253:
        raise ProtocolError("a node's proxy must have the name of its node as NODE_NAME in its metadata")
    return Proxy(
        name=name,
        namespace=namespace,
        addresses=tuple(dict.fromkeys(map(_address, filter(None, (address, *others[:_MAX_ADDRESSES]))))),
        is_gateway=role == "router",
        labels=frozenset((key, value.string_value) for key, value in labels),
        node=node_name if role == "node" else None,
    )


def drain_seconds(node: base_pb2.Node) -> int:
    """The proxy's drain time. Envoy does not report its --drain-time-s, so the bootstrap puts it in the metadata."""
    metadata = node.metadata.fields
    text = metadata["DRAIN_SECONDS"].string_value if "DRAIN_SECONDS" in metadata else str(_DEFAULT_DRAIN_SECONDS)
    if not re.fullmatch("[0-9]{1,5}", text):
        raise ProtocolError(f"the node's DRAIN_SECONDS, {text!r:.40}, is not a whole number of seconds as text")
    return int(text)


def envoy_version(node: base_pb2.Node) -> str:
    if not node.HasField("user_agent_build_version"):
        return node.user_agent_version[:80]
    version = node.user_agent_build_version.version
    return f"{version.major_number}.{version.minor_number}.{version.patch}"
