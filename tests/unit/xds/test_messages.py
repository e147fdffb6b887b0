"""Our own framing, read back by protobuf."""

import pytest
from envoy.config.endpoint.v3.endpoint_pb2 import ClusterLoadAssignment
from envoy.service.discovery.v3.discovery_pb2 import (
    DeltaDiscoveryRequest,
    DeltaDiscoveryResponse,
    DiscoveryRequest,
    DiscoveryResponse,
)

from controlplane.xds.messages import ProtocolError, Response, decode_request, response_parts, version_of
from controlplane.xds.resources import EDS, RDS, Resource

A, B = Resource.of(EDS, "a", b"short"), Resource.of(EDS, "b", b"long" * 10_000)


def encoded(response, delta):
    message = DeltaDiscoveryResponse if delta else DiscoveryResponse
    return message.FromString(b"".join(response_parts(response, delta)))


def test_a_state_of_the_world_request():
    message = DiscoveryRequest(
        type_url=EDS.value, resource_names=["a"], response_nonce="7", version_info="v", node={"id": "proxy"}
    )
    request = decode_request(message.SerializeToString(), delta=False)
    assert (request.type_url, request.names, request.nonce, request.error) == (EDS.value, ["a"], "7", None)
    assert (request.is_resuming, request.accepted_version, request.node.id) == (True, "v", "proxy")


def test_a_delta_request():
    message = DeltaDiscoveryRequest(
        resource_names_subscribe=["a"], resource_names_unsubscribe=["b"], initial_resource_versions={"a": "1"}
    )
    request = decode_request(message.SerializeToString(), delta=True)
    assert (request.names, request.unsubscribe, dict(request.held_versions)) == (["a"], ["b"], {"a": "1"})
    assert request.is_resuming and request.node is None


@pytest.mark.parametrize("delta", [True, False])
def test_a_first_request_is_not_resuming(delta):
    assert not decode_request(b"", delta).is_resuming


@pytest.mark.parametrize(
    ("reason", "kept"),
    [("no", "no"), ("", ""), ("bad: -----BEGIN PRIVATE KEY-----", "the reason is withheld because it quotes a key")],
)
def test_a_rejection_keeps_its_reason_unless_that_quotes_a_key(reason, kept):
    message = DiscoveryRequest(error_detail={"message": reason})
    assert decode_request(message.SerializeToString(), delta=False).error == kept


def test_bytes_that_are_no_request_end_the_stream():
    with pytest.raises(ProtocolError, match="not a discovery request"):
        decode_request(b"\xff", delta=True)


def test_a_delta_response():
    response = encoded(Response(EDS, "7", [A, B], ["gone"]), delta=True)
    assert (response.type_url, response.nonce, response.removed_resources) == (EDS.value, "7", ["gone"])
    assert [(entry.name, entry.version, entry.resource.value) for entry in response.resources] == [
        ("a", A.version, b"short"),
        ("b", B.version, b"long" * 10_000),
    ]


def test_a_state_of_the_world_response():
    response = encoded(Response(EDS, "7", [A, B]), delta=False)
    assert (response.type_url, response.nonce, response.version_info) == (EDS.value, "7", version_of([A, B]))
    assert [(entry.type_url, entry.value) for entry in response.resources] == [
        (EDS.value, b"short"),
        (EDS.value, b"long" * 10_000),
    ]


def test_state_of_the_world_removes_only_endpoints_and_does_so_by_emptying_them():
    [entry] = encoded(Response(EDS, "7", [], ["gone"]), delta=False).resources
    assert ClusterLoadAssignment.FromString(entry.value) == ClusterLoadAssignment(cluster_name="gone")
    assert not encoded(Response(RDS, "7", [], ["gone"]), delta=False).resources


def test_the_version_of_a_response_depends_on_all_its_resources():
    assert version_of([A]) == A.version
    assert len({version_of(resources) for resources in ([], [A], [B], [A, B], [A, A])}) == 5
