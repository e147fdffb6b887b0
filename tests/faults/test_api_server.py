"""The API server fails, and proxies are served all the same."""

import json
import time

import grpc
import pytest

from tests.faults.mesh import pin
from tests.support.components import eventually
from tests.support.objects import service
from tests.support.secure_mesh import XDS_TLS
from tests.support.xds_stream import XdsStream, request

STALENESS = "meshctl_config_staleness_seconds"


def mount_new_token(mesh):
    """One that the control plane has never seen."""
    (mesh.folder / "spare/token").write_text(mesh.token(mesh["spare"]))


def check_that_a_new_proxy_is_served(mesh):
    before = mesh.control_plane.metric("meshctl_unreviewed_tokens_total")
    mesh.replace_spare_envoy()
    mesh.await_pods("reviews-v1", callers=["spare"])
    assert mesh.control_plane.metric("meshctl_unreviewed_tokens_total") > before


def await_recovery(mesh):
    mesh.await_pods("reviews-v2")
    eventually(lambda: mesh.control_plane.metric(STALENESS) == 0, 60)


def test_it_answers_429_and_then_has_compacted_a_deletion_away(mesh):
    api, roots = mesh.api, mesh.roots()
    api.apply(service("doomed", "10.96.0.99"))
    eventually(lambda: mesh["client"].get("http://doomed:9080/", via="10.96.0.99").body == "no healthy upstream")
    mount_new_token(mesh)
    good = mesh.token(mesh["client"])
    bad = [mesh.token(mesh["client"], audience="https://test"), mesh.token(mesh["client"], bound=False)]
    bad.append(f"{good.rpartition('.')[0]}.{bad[0].rpartition('.')[2]}")

    mesh.relay.throttle()
    eventually(lambda: mesh.control_plane.metric(STALENESS) > 0)
    check_that_a_new_proxy_is_served(mesh)
    with mesh.forwarded(XDS_TLS) as address:
        for token in bad:
            with XdsStream(address, roots, token) as stream, pytest.raises(grpc.RpcError, match="cannot review"):
                stream.send(request())
                stream.receive()

    api.kubectl("delete", "-n", "book", "service", "doomed")
    api.apply(*pin("v2", "swapped-while-away"))
    latest = json.loads(api.kubectl("get", "-n", "book", "vs/reviews", "-o=json"))
    mesh.relay.compacted_before = int(latest["metadata"]["resourceVersion"])
    mesh.relay.recover()
    await_recovery(mesh)
    assert mesh.relay.compacted_watches > 0


@pytest.mark.slow
def test_it_goes_silent_with_its_connections_open(mesh):
    mount_new_token(mesh)
    mesh.relay.fall_silent()
    mesh.api.apply(*pin("v2", "swapped-in-silence"))
    eventually(lambda: mesh.control_plane.metric(STALENESS) > 0, 40)
    check_that_a_new_proxy_is_served(mesh)
    mesh.relay.recover()
    await_recovery(mesh)


@pytest.mark.slow
def test_it_is_killed_for_a_minute_and_restarts(mesh):
    mount_new_token(mesh)
    mesh.api.kill()
    try:
        back_at = time.monotonic() + 60
        eventually(lambda: mesh.control_plane.metric(STALENESS) > 0)
        check_that_a_new_proxy_is_served(mesh)
        time.sleep(max(back_at - time.monotonic(), 0))
        assert mesh.control_plane.metric(STALENESS) > 50
        assert mesh.control_plane.get("/ready")[0] == 200
    finally:
        mesh.api.start()
    mesh.api.apply(*pin("v2", "swapped-on-return"))
    await_recovery(mesh)
