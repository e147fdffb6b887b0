"""Requests and responses in one form for both protocols, and their bytes on the wire."""

from collections.abc import Iterable, Mapping, Sequence

import msgspec
from envoy.config.core.v3 import base_pb2
from envoy.service.discovery.v3 import discovery_pb2
from google.protobuf.message import DecodeError

from controlplane.xds.resources import EDS, Resource, ResourceType, digest, field

_TYPE_FIELDS = {kind: field(4, kind.value.encode()) for kind in ResourceType}


class ProtocolError(Exception):
    """The client sent something that ends its stream."""


class Request(msgspec.Struct, frozen=True, gc=False):
    """A discovery request. `names` is the whole subscription under state-of-the-world, and additions under delta."""

    type_url: str
    names: Sequence[str] = ()
    unsubscribe: Sequence[str] = ()
    nonce: str = ""
    error: str | None = None
    held_versions: Mapping[str, str] = {}
    is_resuming: bool = False
    node: base_pb2.Node | None = None
    accepted_version: str = ""  # Of the last response, under state-of-the-world.


class Response(msgspec.Struct, frozen=True):
    """A discovery response, not yet encoded for either protocol."""

    kind: ResourceType
    nonce: str
    resources: Sequence[Resource]
    removed: Sequence[str] = ()


def decode_request(content: bytes, delta: bool) -> Request:
    message = discovery_pb2.DeltaDiscoveryRequest() if delta else discovery_pb2.DiscoveryRequest()
    try:
        message.ParseFromString(content)
    except DecodeError:
        raise ProtocolError("the request is not a discovery request") from None
    error = message.error_detail.message if message.HasField("error_detail") else None
    if error and "PRIVATE KEY" in error:
        error = "the reason is withheld because it quotes a key"
    node = message.node if message.HasField("node") else None
    nonce = message.response_nonce
    if isinstance(message, discovery_pb2.DiscoveryRequest):
        version = message.version_info
        return Request(message.type_url, message.resource_names, (), nonce, error, {}, bool(version), node, version)
    held = message.initial_resource_versions
    added, dropped = message.resource_names_subscribe, message.resource_names_unsubscribe
    return Request(message.type_url, added, dropped, nonce, error, held, bool(held), node)


def version_of(resources: Iterable[Resource]) -> str:
    versions = [resource.version for resource in resources]
    return versions[0] if len(versions) == 1 else digest("".join(versions).encode())


def response_parts(response: Response, delta: bool) -> list[bytes]:
    """The encoded response, in parts that the caller joins."""
    version = version_of(response.resources)
    parts = [_TYPE_FIELDS[response.kind], field(5, response.nonce.encode()), field(1, version.encode())]
    for resource in response.resources:
        if delta:
            parts.append(resource.delta_header)
        parts += resource.parts
    for name in response.removed:
        if delta:
            parts.append(field(6, name.encode()))
        elif response.kind is EDS:
            # State-of-the-world cannot remove an assignment, and a cluster warms for ever without one.
            parts += Resource.of(EDS, name, field(1, name.encode())).parts
    return parts
