"""VHDS answers a waiting request only once the proxy has the routes that it waits for."""

import pytest
from envoy.service.discovery.v3.discovery_pb2 import DeltaDiscoveryResponse
from msgspec.structs import replace

from controlplane.xds.messages import ProtocolError, Request, Response, response_parts
from controlplane.xds.resources import CDS, EDS, RDS, VHDS, Resource
from tests.support.model_client import resource
from tests.support.session_driver import Driver, config, with_layer


def on_demand(*clusters):
    return with_layer(config(*clusters), RDS, replace(resource(RDS, "r", uses=clusters[-1:]), has_vhds=True))


@pytest.fixture
def driver():
    driver = Driver(on_demand("a")).start("a")
    assert driver.ask(VHDS) == ["VHDS r/"] and driver.ack(VHDS) == []
    return driver


def test_a_request_waits_for_the_clusters_and_then_the_routes(driver):
    driver.session.serial = 1
    assert driver.publish(on_demand("a", "b")) == ["CDS b"]
    assert driver.ask(VHDS, "r/b:80") == []
    assert driver.ask(EDS, "b") == ["EDS b"] and driver.ack(EDS) == []
    assert driver.ack(CDS) == ["RDS r"]
    assert driver.ack(RDS) == ["VHDS r/b:80"]
    assert driver.ack(VHDS) == [] and driver.session.is_idle


def test_a_request_for_what_the_proxy_has_is_answered_at_once(driver):
    assert driver.ask(VHDS, "r/a") == ["VHDS r/a"]


def test_later_changes_do_not_keep_a_request_waiting(driver):
    driver.session.serial = 1
    assert driver.publish(with_layer(driver.session.snapshot, RDS, *on_demand("x")[RDS].get_all(["r"]))) == ["RDS r"]
    assert driver.ask(VHDS, "r/a") == []
    driver.session.serial = 2
    assert driver.publish(with_layer(driver.session.snapshot, RDS, *on_demand("y")[RDS].get_all(["r"]))) == []
    assert driver.ack(RDS) == ["RDS r", "VHDS r/a"]


def test_a_table_gets_its_first_resource_again_when_envoy_has_made_it_anew(driver):
    assert driver.ask(RDS, "r") == ["RDS r"]
    assert driver.ack(RDS) == ["VHDS r/"]
    assert driver.publish(with_layer(config("a"), RDS, resource(RDS, "r", 1))) == ["RDS r"] and driver.ack(RDS) == []
    assert driver.publish(on_demand("a")) == ["RDS r"]
    assert driver.ack(RDS) == ["VHDS r/"]


def test_after_a_reconnect_an_answer_waits_for_the_request_for_route_tables():
    driver = Driver(on_demand("a"))
    driver.session.serial = 1
    assert driver.ask(VHDS, "r/a") == []
    assert driver.ask(RDS, "r") == ["RDS r"]
    assert driver.ack(RDS) == ["VHDS r/ r/a"]


def test_a_table_that_came_just_before_a_reconnect_gets_its_first_resource():
    driver = Driver(snapshot := on_demand("a"))
    assert driver.ask(CDS) == ["CDS a"]
    assert driver.ask(RDS, "r", held_versions={"r": snapshot[RDS].get("r").version}) == []
    assert driver.ask(VHDS) == []
    assert driver.ack(CDS) == ["VHDS r/"]


def test_state_of_the_world_has_none():
    assert not Driver(on_demand("a"), delta=False).receive(Request(VHDS.value))


def test_the_longest_host_header_does_not_end_the_stream(driver):
    """Envoy would repeat the name on each new stream."""
    alias = "r/" + "x" * 60 * 2**10
    for _ in range(200):
        assert driver.ask(VHDS, alias) == [f"VHDS {alias}"]


@pytest.mark.parametrize(("count", "length"), [(200, 60_000), (100_000, 5)])
def test_a_proxy_cannot_fill_the_memory_with_requests(driver, count, length):
    with pytest.raises(ProtocolError):
        driver.ask(VHDS, *(str(number).zfill(length) for number in range(count)))


def test_an_answer_has_its_name_as_an_alias_and_no_body():
    encoded = b"".join(response_parts(Response(VHDS, "1", [Resource.alias("r/a", "1")]), delta=True))
    [answer] = DeltaDiscoveryResponse.FromString(encoded).resources
    assert (answer.name, answer.aliases, answer.HasField("resource")) == ("r/a", ["r/a"], False)
