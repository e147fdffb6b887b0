"""The pool, the placing of Ingresses on nodes, and what an agent refuses to put in a config."""

import subprocess
import sys

import msgspec
import pytest

from controlplane.config.keys import INGRESS
from controlplane.config.mesh.provider_settings import AddressPool
from controlplane.model.balancer import PathMatch, ProviderName
from controlplane.providers.haproxy.haproxy_config import CONFIG, Worker, files
from controlplane.providers.haproxy.leader import Placer
from controlplane.providers.haproxy.plan import HaproxyBackend, HaproxyRoute, HaproxyRules, NodeReport, Routing
from controlplane.translate.balancers import address_pool, is_needed
from tests.haproxy.lab import CONTROLLER, settings, web
from tests.support.compiled import Compiled
from tests.support.objects import external_name, host_rule, ingress, ingress_class, path, port, service


def test_a_pool_has_addresses_blocks_and_ranges():
    compiled = Compiled(settings("addresses: [10.0.0.7, 10.0.1.0/30, 10.0.2.1 - 10.0.2.9, 'FD00::0/127']"))
    ranges = ("10.0.0.7", "10.0.0.7"), ("10.0.1.0", "10.0.1.3"), ("10.0.2.1", "10.0.2.9"), ("fd00::", "fd00::1")
    assert address_pool(compiled.compiler.db) == AddressPool(ranges)
    assert is_needed(compiled.compiler.db, ProviderName.HAPROXY)
    assert not is_needed(Compiled().compiler.db, ProviderName.HAPROXY)


@pytest.mark.parametrize(
    "bad", ["10.0.0.1/24", "10.0.0.9-10.0.0.1", "10.0.0.1-fd00::1", "127.0.0.0/8", "fd00::%a/64", "'10.0.0.1 }'", "7"]
)
def test_a_bad_range_is_reported_and_the_rest_is_used(bad):
    compiled = Compiled(settings(f"addresses:\n- {bad}\n- 10.0.0.7"))
    assert compiled.problems() == [("InvalidField", "data.haproxy.addresses[0]")]
    assert address_pool(compiled.compiler.db).ranges == (("10.0.0.7", "10.0.0.7"),)


def test_a_backend_that_is_an_external_name_is_reported():
    written = ingress_class("mesh", CONTROLLER), external_name("one", "a.example", [port("http", 9080)]), web()
    assert Compiled(*written).problems() == [("UnsupportedField", "spec.rules[0].http.paths[0]")]


def placer(*numbers, existing=(), pool=("10.0.0.0", "10.0.9.0")):
    agents = {f"n{each}": NodeReport((f"10.0.0.{each}/16",)) for each in numbers}
    return Placer(AddressPool((pool,)), agents | {"afar": NodeReport(("10.9.0.1/16",))}, existing, ["10.0.0.5"])


def place(placer, count):
    return [placer.place(INGRESS.key("book", f"web-{each}")) for each in range(count)]


def nodes(placement):
    return [each.node for each in placement.members]


def test_ingresses_are_spread_over_the_nodes_on_the_network_and_get_no_address_of_a_node():
    first, second = place(placer(1, 2, 3, 4), 2)
    assert (first.address, first.router_id, nodes(first)) == ("10.0.0.6", 1, ["n1", "n2"])
    assert (second.address, second.router_id, nodes(second)) == ("10.0.0.7", 2, ["n3", "n4"])


def test_a_single_address_that_a_node_holds_is_not_given_out():
    agents = {"n1": NodeReport(("10.0.0.1/16",), foreign=("10.0.0.2",))}
    assert place(Placer(AddressPool((("10.0.0.2", "10.0.0.3"),)), agents, (), ()), 1)[0].address == "10.0.0.3"


def test_a_path_that_no_normalised_request_has_is_reported():
    written = ingress("web", host_rule("a.test", path("/%7Ex", "one"), path("/café", "one")), of_class="mesh")
    compiled = Compiled(ingress_class("mesh", CONTROLLER), service("one", "10.96.0.1"), written)
    assert compiled.problems() == [("NoEffect", "spec.rules[0].http.paths[0].path")]


def test_vrrp_ids_run_out():
    *_, last, refused = place(placer(1, 2), 256)
    assert (last.router_id, refused.reason) == (255, "TooManyIngresses")


def test_a_lost_node_keeps_its_place_until_another_can_take_it():
    [placed] = place(placer(1, 2), 1)
    assert placer(1, existing=[placed]).staff(placed) == placer(1, 2, 3, existing=[placed]).staff(placed) == placed
    moved = placer(1, 3, existing=[placed]).staff(placed)
    assert (moved.address, nodes(moved), moved.former) == (placed.address, ["n1", "n3"], ("10.0.0.2",))
    assert moved.priority > placed.priority


def routing(host="a.test", text="/", backend="web:80", server="10.0.0.1:80"):
    routes = (HaproxyRoute(host, PathMatch("exact", text), backend),)
    written = Routing(HaproxyRules((host,), routes, None, (HaproxyBackend(backend, False),), ()), ((backend, server),))
    return msgspec.json.decode(msgspec.json.encode(written), type=Routing)


@pytest.mark.parametrize("hostile", ["\n", "\n  http-request deny", " check", ";shutdown frontend ingress", "${A}#"])
def test_no_text_in_a_plan_becomes_a_directive(hostile):
    for field, usual in (("host", "a.test"), ("backend", "web:80"), ("server", "10.0.0.1:80")):
        with pytest.raises(msgspec.ValidationError):
            routing(**{field: usual + hostile})
    plain, odd = (files(routing(text=each), "10.0.0.7", "1", Worker(1, None)) for each in ("/", f"/{hostile}"))
    assert odd[CONFIG] == plain[CONFIG]
    assert odd["routes.map"].split()[1:] == [b"web:80"]


def test_the_server_starts_without_the_provider():
    script = "import sys, controlplane.app; print([each for each in sys.modules if 'haproxy' in each])"
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout == "[]\n"
