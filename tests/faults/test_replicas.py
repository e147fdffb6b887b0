"""Replicas of the control plane die and are added."""

import signal

import pytest

from tests.faults.mesh import pin
from tests.support.components import eventually
from tests.support.objects import service


def sent(replica, kind, what="response_bytes"):
    return replica.metric(f'meshctl_xds_{what}_total{{type="{kind}"}}')


def test_sigkill_in_the_middle_of_a_push(mesh, tmp_path):
    first, spare = mesh.control_plane, mesh["spare"]
    mesh.await_fresh_config()
    churn = "cluster_removed|cluster_modified|listener_(added|removed|modified)"
    before = {each.name: each.stats(churn) for each in mesh.proxies}
    with mesh.second_replica(tmp_path) as second:
        mesh.send_to_second_replica("client", "spare")
        pushes = sent(first, "CDS", "responses")
        spare.envoy.send_signal(signal.SIGSTOP)  # So that the push cannot finish.
        try:
            mesh.api.apply(service("added", "10.96.0.98", selector={"app": "reviews"}))
            eventually(lambda: sent(first, "CDS", "responses") > pushes)
            first.kill()
        finally:
            spare.envoy.send_signal(signal.SIGCONT)
        first.start()
        first.wait_until_ready()
        eventually(lambda: spare.get("http://added:9080/", via="10.96.0.98").pod)
        second.wait_until_synced(["client", "spare"])
        first.wait_until_synced(["shop", "reviews-v1", "reviews-v2"])
        # Each has listeners of several kilobytes and several clusters, of which one is new.
        assert sent(second, "LDS") < 500 and sent(second, "CDS") < 3000 and sent(second, "EDS") > 500
        assert {each.name: each.stats(churn) for each in mesh.proxies} == before
    mesh.api.kubectl("delete", "-n", "book", "service", "added")


@pytest.mark.slow
def test_streams_spread_to_a_new_replica(mesh, tmp_path):
    first = mesh.control_plane
    usual = first.flags

    def restart(flags):
        first.kill()
        first.flags = flags
        first.start()
        first.wait_until_ready()
        mesh.wait_until_synced()

    restart([*usual, "--stream-lifetime", "10s"])
    try:
        with mesh.second_replica(tmp_path) as second:
            mesh.send_to_second_replica("client", "shop")
            eventually(lambda: (first.metric("meshctl_proxies"), second.metric("meshctl_proxies")) == (3, 2))
            assert first.metric("meshctl_xds_rotated_streams_total") >= 2
            mesh.api.apply(*pin("v2"))
            mesh.await_pods("reviews-v2")
    finally:
        restart(usual)
