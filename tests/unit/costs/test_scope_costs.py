"""What it costs that rules set some sidecars apart, and what a sidecar on demand costs."""

from types import SimpleNamespace

import pytest

from controlplane.model.demand import Demand
from tests.support import objects
from tests.support.objects import destination_rule, route, virtual_service
from tests.support.work import Served, steps

PER_NAMESPACE = 5
POOL = {"connectionPool": {"tcp": {"maxConnections": 5}}}
VENDOR = objects.service_entry("vendor", "vendor.test", resolution="DNS", namespace="vendors")


def home(number):
    return f"n{number // PER_NAMESPACE}"


def host(number):
    return f"s{number}.{home(number)}.svc.cluster.local"


def pod(number, ready=True):
    labels = {"app": f"s{number}", "version": "v1", "instance": "prod"}
    return objects.pod(f"s{number}", f"10.1.{number // 200}.{number % 200 + 1}", labels, home(number), ready)


def routes(number, match=None, **options):
    name = f"s{number}"
    rules = route(name, "v1", match=[match or {"uri": {"prefix": "/a"}}]), route(name, **options)
    return virtual_service(name, *rules, namespace=home(number))


def endpoints(number, *addresses):
    return objects.endpoint_slice(f"s{number}", f"s{number}", [objects.port("http", 9080)], addresses, home(number))


def served(services, callers, rules_of):
    """A mesh with a sidecar in each of the first namespaces, for which `rules_of` writes rules."""
    written, numbers = [VENDOR], range(0, callers * PER_NAMESPACE, PER_NAMESPACE)
    for number in range(services):
        name, namespace = f"s{number}", home(number)
        written += objects.service(name, namespace=namespace), destination_rule(name, "v1", namespace=namespace)
        written += pod(number), endpoints(number, "10.2.0.1"), routes(number)
    written += map(rules_of, numbers)
    proxies = [SimpleNamespace(name=f"s{n}", namespace=home(n), address="10.0.0.1", labels={}) for n in numbers]
    changes = {
        "route": lambda _: [routes(1, timeout="1s")],
        "endpoint": lambda _: [endpoints(1, "10.2.0.2")],
        "service": lambda _: [objects.service("new", namespace="n0")],
    }
    return Served(SimpleNamespace(objects=written, proxies=proxies, changes=changes, tls=True))


def source_labels(number):
    return routes(number + 2, {"sourceLabels": {"app": f"s{number}", "instance": "prod"}})


def outside_host(number):
    return destination_rule("vendor", host="vendor.test", trafficPolicy=POOL, namespace=home(number))


def selected_caller(number):
    selector = {"matchLabels": {"app": f"s{number}"}}
    return destination_rule(
        "own", host="vendor.test", trafficPolicy=POOL, workloadSelector=selector, namespace=home(number)
    )


def private_rule(number):
    return destination_rule("own", host=f"s{number}", trafficPolicy=POOL, exportTo=["."], namespace=home(number))


def few_imports(number):
    return objects.sidecar("own", *(f"*/{host(other)}" for other in (1, number + 1)), namespace=home(number))


RULES = [source_labels, outside_host, selected_caller, private_rule, few_imports]
FEW, MANY = 2, 6


def costs(services, callers, rules_of):
    mesh = served(services, callers, rules_of)
    return {"start": steps(mesh.start)} | {name: steps(mesh.change(name)) for name in mesh.shape.changes}


@pytest.mark.parametrize("rules_of", RULES)
def test_a_sidecar_that_a_rule_sets_apart_costs_the_same_in_a_larger_mesh(rules_of):
    def of_more_callers(services):
        few, many = (costs(services, callers, rules_of) for callers in (FEW, MANY))
        return {name: many[name] - few[name] for name in few}

    small, large = of_more_callers(30), of_more_callers(90)
    assert {name: (small[name], large[name]) for name in small if large[name] > 1.3 * small[name] + 500} == {}


def on_demand(services, called):
    mesh = served(services, 4, outside_host)
    proxies, mesh.shape.proxies = mesh.shape.proxies, []
    compiler, changed = mesh.start().compiler, []
    for stream, proxy in enumerate(proxies, 1):
        compiler.stage_demand(stream, Demand(frozenset(map(host, called))))
        compiler.commit()
        compiler.watch(mesh.proxy(proxy), lambda: changed.append(1), stream)
    mesh.change("service")()  # The first change also sweeps up after the start.
    changed.clear()
    return mesh, changed


@pytest.mark.parametrize("name", ["route", "endpoint"])
def test_on_demand_a_change_costs_the_same_in_a_larger_mesh_and_reaches_only_callers(name):
    small, large = (steps(on_demand(services, range(10))[0].change(name)) for services in (20, 200))
    assert large < 1.1 * small
    for called, pushes in ((range(10), 4), (range(2, 12), 0)):
        mesh, changed = on_demand(20, called)
        mesh.change(name)()
        assert len(changed) == pushes
