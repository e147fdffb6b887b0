"""`kubectl apply` writes a change's objects one by one, and no request may notice."""

import collections
import contextlib

import pytest

from tests.lab.components import eventually
from tests.lab.load import steady_load
from tests.lab.objects import destination_rule, gateway, route, service, virtual_service
from tests.lab.plain_mesh import URL


def only(version):
    """Each of these is broken without the others."""
    edge = virtual_service("edge", route("reviews", version, 9080), hosts=["shop.test"], gateways=["front"])
    return [destination_rule("reviews", version), virtual_service("reviews", route("reviews", version)), edge]


@contextlib.contextmanager
def long_connections(client):
    """A WebSocket and a TCP connection, which must still echo when the block ends."""
    with client.connect("reviews", 9080) as http, client.connect("reviews", 9000) as tcp:
        upgraded, raw = (each.makefile("rwb", buffering=0) for each in (http, tcp))
        upgraded.write(b"GET / HTTP/1.1\r\nhost: reviews\r\nconnection: upgrade\r\nupgrade: websocket\r\n\r\n")
        assert b" 101 " in upgraded.readline()
        while upgraded.readline().strip():
            pass
        raw.readline()
        yield
        assert set(client.stats("listener_manager.total_(listeners|filter_chains)_draining").values()) <= {0}
        for stream in (upgraded, raw):
            stream.write(b"still here\n")
            assert stream.readline() == b"still here\n"


@pytest.mark.parametrize("swaps", [4, pytest.param(50, marks=pytest.mark.slow)])
def test_swapping_subsets_in_either_order_fails_no_request_and_closes_no_connection(cluster, swaps):
    client = cluster["client"]
    calls = (lambda: client.get(URL), lambda: client.get("http://shop.test/", via="gateway"))

    def apply(version, *manifests):
        cluster.api.apply(*manifests)
        eventually(lambda: {call().pod for call in calls for _ in range(10)} == {f"reviews-{version}"})

    apply("v1", gateway("front"), *only("v1"))
    with long_connections(client), steady_load(calls[0], 2) as direct, steady_load(calls[1], 1) as through_gateway:
        cluster.api.apply(service("neighbour", "10.96.0.99"))
        for number in range(swaps):
            version = ("v2", "v1")[number % 2]
            # A subset with a name of its own each time, because a deleted one lingers in the proxies.
            rule, *routes = only(f"swap-{number}")
            rule["spec"]["subsets"][0]["labels"] = {"version": version}
            apply(version, *([rule, *routes] if number % 4 < 2 else [*routes, rule]))
        cluster.api.kubectl("delete", "-n", "book", "service", "neighbour")
        cluster.wait_until_synced()
    outcomes = collections.Counter([*direct, *through_gateway])
    print(outcomes)
    assert outcomes.keys() == {200}


def test_half_a_change_takes_effect_by_itself(cluster):
    cluster.api.apply(virtual_service("reviews", route("reviews", "never")))
    eventually(lambda: cluster["client"].get(URL).status == 503)
    assert cluster.control_plane.events(
        message="holding an edit that would leave a route without its subset", object="VirtualService book/reviews"
    )
