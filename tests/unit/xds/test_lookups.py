"""What a session sends while a DNS lookup withholds the proxy's acknowledgement of its clusters."""

import pytest
from envoy.config.cluster.v3.cluster_pb2 import Cluster
from envoy.config.route.v3.route_pb2 import RouteConfiguration

from controlplane.model.auth_policy import PENDING_KEYS_CLUSTER
from controlplane.xds import session
from controlplane.xds.messages import Request
from controlplane.xds.resources import CDS, ECDS, EDS, LDS, RDS, SDS, VHDS, Resource
from tests.support.model_client import resource, snapshot_of
from tests.support.session_driver import Driver


def dns(name, timeout=1):
    message = Cluster(name=name, wait_for_warm_on_init={"value": True}, connect_timeout={"seconds": timeout})
    return Resource.of(CDS, name, message.SerializeToString())


def table(**hosts):
    """Each host has its cluster, and then any more domains."""
    message = RouteConfiguration(name="r")
    for name, text in hosts.items():
        cluster, *domains = text.split()
        message.virtual_hosts.add(name=name, domains=[name, *domains]).routes.add().route.cluster = cluster
    return Resource.of(RDS, "r", message.SerializeToString())


def config(*clusters, routes=None, **more):
    """The clusters v1 and v2 always exist. Those that are only names have endpoints."""
    by_eds = ["v1", "v2", *(each for each in clusters if isinstance(each, str))]
    resources = {
        CDS: [*(resource(CDS, name) for name in by_eds), *(each for each in clusters if each not in by_eds)],
        EDS: [resource(EDS, name) for name in by_eds],
        LDS: [resource(LDS, "l")],
        RDS: [table(**routes or {"a": "v1"})],
    }
    return snapshot_of(resources | {{"listeners": LDS, "filters": ECDS, "secrets": SDS}[k]: v for k, v in more.items()})


@pytest.fixture(params=[True, False], ids=["delta", "sotw"])
def delta(request):
    return request.param


def started(delta=True, snapshot=None):
    return Driver(snapshot or config(), delta).start("v1", "v2")


def routes(driver):
    held = RouteConfiguration.FromString(driver.session.subscriptions[RDS].held("r").content(RDS))
    return {host.name: host.routes[0].route.cluster for host in held.virtual_hosts}


def waits_for_lookups(driver):
    """Of each DNS cluster in the next response."""
    (response,) = driver.session.poll(driver.now)
    driver.nonces[CDS] = response.nonce
    sent = (Cluster.FromString(each.content(CDS)) for each in response.resources if each.name.startswith("dns"))
    return {cluster.name: cluster.wait_for_warm_on_init.value for cluster in sent}


def test_only_the_hosts_that_need_the_new_cluster_wait(delta):
    driver = started(delta, config(routes={"a": "v1", "b": "v1"}))
    driver.publish(config(dns("dns-1"), routes={"a": "v2", "b": "dns-1", "c": "dns-1"}))
    assert driver.wait() == ["RDS r"] and driver.now == session.QUICK_LOOKUP_SECONDS
    assert routes(driver) == {"a": "v2", "b": "v1"}
    assert driver.ack(RDS) == []
    assert driver.publish(config(dns("dns-1"), routes={"a": "v1", "b": "dns-1", "c": "dns-1"})) == ["RDS r"]
    assert routes(driver) == {"a": "v1", "b": "v1"}
    assert driver.ack(RDS) == []
    assert driver.ack(CDS) == ["RDS r"]
    assert routes(driver) == {"a": "v1", "b": "dns-1", "c": "dns-1"}


@pytest.mark.parametrize(
    "hosts", [{"a": "dns-1"}, {"a": "dns-1 b"}, {"b": "dns-1 a"}], ids=["nothing else", "domains change", "they move"]
)
def test_a_table_that_cannot_be_sent_in_part_waits_but_not_for_ever(hosts):
    driver = started()
    driver.publish(config(dns("dns-1"), routes=hosts))
    assert [driver.wait() for _ in range(3)] == [[], [], ["RDS r"]]
    assert driver.now == session.SLOW_LOOKUP_SECONDS and set(routes(driver).values()) == {"dns-1"}


def test_an_edited_dns_cluster_holds_up_no_route_to_it(delta):
    driver = started(delta, config(dns("dns-1")))
    driver.publish(config(dns("dns-1", 2), routes={"a": "dns-1"}))
    assert driver.wait() == ["RDS r"] and driver.now == session.QUICK_LOOKUP_SECONDS


def test_a_route_to_another_new_cluster_waits_for_its_endpoints_alone():
    driver = started()
    driver.publish(config(dns("dns-1")))
    first = driver.nonces[CDS]
    assert driver.publish(config(dns("dns-1"), "v3", routes={"a": "v3"})) == []
    assert driver.wait() == ["CDS v3"] and driver.now == session.QUICK_LOOKUP_SECONDS
    assert driver.ask(EDS, "v3") == ["EDS v3"]
    assert driver.ack(EDS) == ["RDS r"] and driver.ack(RDS) == []
    assert driver.ask(CDS, nonce=first) == [] and routes(driver) == {"a": "v3"}


def test_a_route_to_another_new_cluster_waits_for_its_secrets():
    driver = started()
    clusters = dns("dns-1"), resource(CDS, "tls", uses=["roots"])
    driver.publish(config(*clusters, routes={"a": "tls"}, secrets=[resource(SDS, "roots")]))
    assert driver.wait() == [] and driver.ask(SDS, "roots") == ["SDS roots"]
    assert driver.ack(SDS) == ["RDS r"]


def test_a_listener_that_waits_keeps_those_that_are_deleted_with_it():
    driver = started()
    driver.publish(config(dns("dns-1"), listeners=[resource(LDS, "new", uses=["dns-1"]), resource(LDS, "other")]))
    assert driver.wait() == ["LDS other"] and driver.ack(LDS) == []
    assert driver.ack(CDS) == ["LDS new -l"]


def test_no_route_goes_ahead_of_a_policy():
    driver = started()
    driver.publish(config(dns("dns-1"), routes={"a": "v2"}, filters=[resource(ECDS, "policy", uses=["dns-1"])]))
    assert driver.wait() == [] and driver.ack(CDS) == ["RDS r"]


def test_after_a_reconnect_any_cluster_may_be_in_use_and_keeps_its_warming(delta):
    driver = Driver(config(dns("dns-1")), delta)
    assert driver.ask(CDS, is_resuming=True) and driver.ask(EDS, "v1", "v2") and not driver.ack(EDS)
    assert driver.ask(LDS) == []
    assert [driver.wait() for _ in range(3)] == [[], [], ["LDS l"]]


@pytest.mark.parametrize("is_resuming", [False, True])
def test_only_a_proxy_that_has_keys_waits_for_a_new_replica_to_try_their_issuer(is_resuming):
    driver = Driver(config(resource(CDS, PENDING_KEYS_CLUSTER), filters=[resource(ECDS, "policy")]))
    assert driver.ask(CDS, is_resuming=is_resuming) and not driver.ack(CDS) and driver.ask(EDS, "v1")
    assert driver.ask(ECDS, "policy") == ([] if is_resuming else ["ECDS policy"])
    if is_resuming:
        assert driver.wait() == ["ECDS policy"] and driver.now == session.PENDING_KEYS_SECONDS


def test_a_starting_proxy_is_told_not_to_wait(delta):
    driver = Driver(config(dns("dns-1"), dns("dns-2")), delta)
    assert driver.ask(CDS) and not driver.ack(CDS)
    driver.now = driver.session.deadline(0)
    assert driver.now == session.BLOCKING_LOOKUP_SECONDS
    assert waits_for_lookups(driver) == {"dns-1": False, "dns-2": False}
    assert driver.ack(CDS) == [] and driver.ask(LDS) == []
    assert driver.wait() == ["LDS l"] and driver.now == 2 * session.BLOCKING_LOOKUP_SECONDS
    for timeout in (2, 1):  # An edit warms as usual, and so does undoing it.
        driver.session.snapshot = config(dns("dns-1", timeout), dns("dns-2"))
        assert waits_for_lookups(driver) == {"dns-1": True} | ({} if delta else {"dns-2": False})
        driver.ack(CDS)


def test_a_proxy_whose_lookups_end_starts_at_once(delta):
    driver = started(delta, config(dns("dns-1")))
    assert driver.now == 0 and driver.session.deadline(0) is None


def test_a_proxy_on_demand_is_told_not_to_wait_for_new_clusters_alone():
    driver = started(snapshot=config(dns("dns-1")))
    driver.receive(Request(VHDS.value))
    driver.publish(config(dns("dns-1", 2), dns("dns-2"), routes={"a": "dns-2"}))
    driver.now = session.BLOCKING_LOOKUP_SECONDS
    assert waits_for_lookups(driver) == {"dns-2": False}
    assert driver.poll() == [] and driver.ack(CDS) == []
    assert driver.wait() == ["RDS r"] and driver.now == 2 * session.BLOCKING_LOOKUP_SECONDS
