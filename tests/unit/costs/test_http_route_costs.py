"""What a change costs a gateway with many HTTPRoutes: to compile it, and to find what its proxy lacks."""

import functools
from types import SimpleNamespace

import pytest

from benchmarks.http_routes import POD, Route, base_objects
from controlplane.translate.checks.gatewayapi.status import status_of
from controlplane.xds.resources import CDS
from tests.support import objects
from tests.support.compiled import parsed
from tests.support.work import Served, steps

MORE = 10


def work_for_each_change(count, by_path):
    """The lines that are run, with so many routes that each have a Service."""
    base = list(base_objects())
    routes = [manifest for number in range(count) for manifest in Route(by_path, number, number).manifests()]

    def endpoints(edit):
        endpoint = {"addresses": [f"10.1.0.{edit}"]}
        return [objects.endpoint_slice("b0", "b0", [objects.port("http", 9080)], [endpoint], "n0")]

    changes = {
        "shared": lambda edit: Route(by_path, count + edit, 0).manifests(),
        "own": lambda edit: Route(by_path, count + edit, count + edit).manifests(),
        "endpoints": endpoints,
    }
    served = Served(SimpleNamespace(objects=base + routes, proxies=[POD], changes=changes, tls=False)).start()
    status, [watch] = served.compiler.db.watch(lambda: None, status_of, parsed(base[-1]).key), served.watches

    def push(publish):
        before = watch.value
        publish()
        assert [name for kind, view in watch.value.items() for name in view.changes_since(before[kind])]

    def work(name):
        return sum(steps(functools.partial(push, served.change(name))) for _ in range(MORE)) / MORE

    found = {name: work(name) for name in changes}
    assert status.value.listeners[0].attached_routes == count + 2 * MORE
    assert len(list(watch.value[CDS].names())) == count + MORE
    return found


@pytest.mark.parametrize("by_path", [False, True], ids=["hosts", "paths"])
@pytest.mark.parametrize(("many", "ratio"), [(900, 1.4), pytest.param(3000, 1.75, marks=pytest.mark.slow)])
def test_a_change_costs_little_more_than_with_300_routes(many, ratio, by_path):
    """A change goes through a few shards. The server's other work for it, such as writing status, does not grow."""
    few, more = work_for_each_change(300, by_path), work_for_each_change(many, by_path)
    assert {name: more[name] / few[name] for name in few if more[name] > ratio * few[name]} == {}
