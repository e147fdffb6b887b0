"""`kubectl apply` writes a change's objects one by one, and no request may notice."""

import collections
import contextlib
import itertools

import pytest

from tests.support.components import eventually
from tests.support.load import steady_load
from tests.support.objects import destination_rule, gateway, route, service, virtual_service
from tests.support.plain_mesh import URL


def routes_to(subset):
    edge = virtual_service("edge", route("reviews", subset, 9080), hosts=["shop.test"], gateways=["front"])
    return [virtual_service("reviews", route("reviews", subset)), edge]


def rule_with(*subsets):
    named = [{"name": name, "labels": {"version": name[:2]}} for name in subsets]
    return destination_rule("reviews", subsets=named)


def changes():
    """The subsets that exist and the one in use. Names are always new, as a deleted subset lingers in proxies."""
    current = "v1"
    for number in itertools.count():
        other = "v2" if current.startswith("v1") else "v1"
        yield (current, f"{other}-added-{number}"), f"{other}-added-{number}"  # Add a subset and route to it.
        yield (current,), current  # Move off it and delete it.
        current = f"{other}-swapped-{number}"
        yield (current,), current  # Both at once.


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


@pytest.mark.parametrize("swaps", [6, pytest.param(50, marks=pytest.mark.slow)])
def test_swapping_subsets_in_either_order_fails_no_request_and_closes_no_connection(cluster, swaps):
    client = cluster["client"]
    calls = (lambda: client.get(URL), lambda: client.get("http://shop.test/", via="gateway"))

    def apply(version, *manifests):
        cluster.api.apply(*manifests)
        eventually(lambda: {call().pod for call in calls for _ in range(10)} == {f"reviews-{version}"})

    apply("v1", gateway("front"), rule_with("v1"), *routes_to("v1"))
    with long_connections(client), steady_load(calls[0], 2) as direct, steady_load(calls[1], 1) as through_gateway:
        cluster.api.apply(service("neighbour", "10.96.0.99"))
        for number, (subsets, used) in enumerate(itertools.islice(changes(), swaps)):
            manifests = [rule_with(*subsets), *routes_to(used)]
            apply(used[:2], *(reversed(manifests) if number % 2 else manifests))
        cluster.api.kubectl("delete", "-n", "book", "service", "neighbour")
        cluster.wait_until_synced()
    outcomes = collections.Counter([*direct, *through_gateway])
    print(outcomes)
    assert outcomes.keys() == {200}


def test_half_a_change_takes_effect_by_itself(cluster):
    cluster.api.apply(virtual_service("reviews", route("reviews", "never")))
    eventually(lambda: cluster["client"].get(URL).status == 503)
    assert cluster.control_plane.events(
        message="holding an edit that would leave a route without its destination", object="VirtualService book/reviews"
    )
