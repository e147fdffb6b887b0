"""What a gateway with many hosts, or with many rules for one host, costs to start and to edit."""

from types import SimpleNamespace

import pytest

from tests.support import certificates
from tests.support.objects import destination_rule, gateway, pod, route, secret, server, service, virtual_service
from tests.support.work import Served, steps

FEW, MANY = 10, 120
LABELS = {"istio": "ingressgateway", "meshctl.io/proxy": "gateway"}


def served(objects, **changes):
    objects = [pod("edge", "10.0.0.1", LABELS, "istio-system"), service("web", "10.96.0.1"), *objects]
    proxy = SimpleNamespace(name="edge", namespace="istio-system", address="10.0.0.1", labels=LABELS)
    return Served(SimpleNamespace(objects=objects, proxies=[proxy], changes=changes, tls=True))


def under(prefix):
    return [{"uri": {"prefix": prefix}}]


def on_gateway(name, host, *rules):
    return virtual_service(name, *rules, hosts=[host], gateways=["edge"])


def tls_hosts(count, keys, prefix=""):
    """One Gateway with a server, a Secret and a VirtualService for each host."""

    def tls_server(number):
        tls = {"mode": "SIMPLE", "credentialName": f"c{number}"}
        return server(f"{prefix}h{number}.test", number=443, protocol="HTTPS", tls=tls)

    def routes(number, **options):
        return on_gateway(f"h{number}", f"{prefix}h{number}.test", route("web", **options))

    return served(
        [
            gateway("edge", *map(tls_server, range(count))),
            *(secret(f"c{number}", keys[0]) for number in range(count)),
            *map(routes, range(count)),
        ],
        route=lambda _: [routes(0, timeout="1s")],
        renewal=lambda _: [secret("c0", keys[1])],
        new_routes=lambda _: [on_gateway("more", f"{prefix}h0.test", route("web", match=under("/more")))],
        new_server=lambda _: [gateway("edge", *map(tls_server, range(count + 1)))],
    )


def paths(count, _):
    """A VirtualService for each ten paths of one host."""

    def routes(number, **options):
        rules = (route("web", match=under(f"/{number}/{each}/"), **options) for each in range(10))
        return on_gateway(f"p{number}", "api.test", *rules)

    return served([gateway("edge"), *map(routes, range(count))], route=lambda _: [routes(0, timeout="1s")])


def delegates(count, _, size=10):
    def delegate(number, **options):
        rules = (route("web", match=under(f"/{number}/{each}/"), **options) for each in range(size))
        return virtual_service(f"d{number}", *rules, hosts=[])

    rules = ({"match": under(f"/{number}/"), "delegate": {"name": f"d{number}"}} for number in range(count))
    objects = [gateway("edge"), on_gateway("root", "api.test", *rules), *map(delegate, range(count))]
    return served(objects, route=lambda _: [delegate(0, timeout="1s")])


def empty_subsets(count, _):
    """One VirtualService that routes to many Services, whose subsets have no pods."""
    names = [f"s{number}" for number in range(count)]
    rules = (route(name, "v1", match=under(f"/{name}/")) for name in names)
    backends = (each for name in names for each in (service(name), destination_rule(name, "v1", "v2", "v3", "v4")))
    return served([gateway("edge"), on_gateway("all", "api.test", *rules), *backends])


def small_delegates(count, keys):
    return delegates(count, keys, 1)


def wildcard_hosts(count, keys):
    return tls_hosts(count, keys, "*.")


@pytest.fixture(scope="module")
def keys(tmp_path_factory):
    return [certificates.make(tmp_path_factory.mktemp("keys"), "a.test").entries() for _ in range(2)]


@pytest.mark.parametrize("shape", [tls_hosts, wildcard_hosts, small_delegates, empty_subsets])
def test_starting_takes_work_in_proportion_to_the_objects(shape, keys):
    steps(shape(1, keys).start)  # The first compile fills the renderer's caches.
    few, more, many = (steps(shape(count, keys).start) for count in (FEW, 2 * FEW, MANY))
    assert (many - more) / (MANY - 2 * FEW) < 1.06 * (more - few) / FEW


@pytest.mark.parametrize(
    ("shape", "change", "share"),
    [
        (tls_hosts, "route", 0.006),
        (tls_hosts, "renewal", 0.02),
        (tls_hosts, "new_routes", 0.03),
        (tls_hosts, "new_server", 0.2),
        (paths, "route", 0.03),
        (delegates, "route", 0.03),
    ],
)
def test_an_edit_does_not_compile_its_neighbours_again(shape, change, share, keys):
    """They are joined again, which takes a small share of the work of compiling them."""
    few, many = shape(FEW, keys), shape(5 * FEW, keys)
    compiling = steps(many.start) - steps(few.start)
    joining = steps(many.change(change)) - steps(few.change(change))
    assert joining < share * compiling
