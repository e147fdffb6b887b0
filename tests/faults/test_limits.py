"""Oversized and malformed requests."""

import gzip
import ssl

import grpc
import pytest

from controlplane.server import stream_limits
from controlplane.server.listening import MAX_HEADER_BYTES, MAX_REQUEST_BYTES
from controlplane.server.webhooks import MAX_REVIEW_BYTES
from controlplane.xds.resources import EDS
from tests.faults import clients
from tests.support.components import eventually
from tests.support.mesh import XDS
from tests.support.xds_stream import XdsStream, request


def test_xds_requests_beyond_the_limits_are_refused(mesh):
    cases = [
        (None, b"x" * (MAX_REQUEST_BYTES + 1), "RESOURCE_EXHAUSTED"),
        ("x" * MAX_HEADER_BYTES, request(), "RESOURCE_EXHAUSTED"),
        (None, b"\xff" * 1000, "INVALID_ARGUMENT"),
        (None, request(EDS, resource_names_subscribe=["x" * 5000]), "INVALID_ARGUMENT"),
    ]
    with mesh.forwarded(XDS) as address:
        for token, message, code in cases:
            with XdsStream(address, token=token) as stream, pytest.raises(grpc.RpcError) as refusal:
                stream.send(message)
                stream.receive()
            assert refusal.value.code().name == code
        with XdsStream(address, compression=grpc.Compression.Gzip) as stream, pytest.raises(grpc.RpcError) as refusal:
            stream.send(b"x" * 4 * MAX_REQUEST_BYTES)
            stream.receive()
        assert refusal.value.code().name == "RESOURCE_EXHAUSTED"
    twins = [clients.NeverAcknowledges("twin") for _ in range(stream_limits.MAX_STREAMS_OF_PROXY + 1)]
    with clients.running(mesh, twins):
        [ending] = eventually(lambda: [each.ending for each in twins if each.ending])
    assert "already has 16 streams" in ending


def test_webhook_requests_beyond_the_limits_are_refused(mesh):
    tls = ssl.create_default_context(cadata=mesh.roots())

    def status(body, length, *headers):
        head = ["POST /validate HTTP/1.1", "host: a", "content-type: application/json", f"content-length: {length}"]
        with tls.wrap_socket(mesh.network.hub.socket(), server_hostname="meshctl.istio-system.svc") as connection:
            connection.settimeout(30)
            connection.connect(("127.0.0.1", 15017))
            connection.sendall("\r\n".join([*head, *headers, "", ""]).encode() + body)
            return int(connection.recv(100).split()[1])

    bomb = gzip.compress(b" " * 2 * MAX_REVIEW_BYTES)
    assert status(b"", MAX_REVIEW_BYTES + 1) == 413
    assert status(bomb, len(bomb), "content-encoding: gzip") == 400
    assert status(b"[" * 100_000, 100_000) == 400
    assert status(b"{", 100) == 408
