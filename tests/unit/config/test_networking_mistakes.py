"""What Istio's validation refuses in entries and rules is an error that names the field, and what it allows is none."""

import pytest

from controlplane.config.diagnostics import Code
from controlplane.xds.resources import LDS
from tests.support.compiled import Compiled
from tests.support.objects import istio
from tests.support.random_objects import diagnosed, errors_in

WEB = {"name": "web", "number": 80, "protocol": "HTTP"}
MACHINE, OTHER = {"address": "10.0.0.1"}, {"address": "10.0.0.2"}


def wrong_fields(kind, spec):
    return [".".join(map(str, path)) for path in errors_in(kind, spec)]


@pytest.mark.parametrize(
    ("spec", "fields"),
    [
        ({"hosts": None}, ["hosts"]),
        ({"hosts": ["*"]}, ["hosts.0"]),
        ({"workloadSelector": {"labels": {"app": "sh*"}}}, ["workloadSelector.labels.app"]),
        ({"resolution": "STATIC", "workloadSelector": {}, "endpoints": [MACHINE]}, ["workloadSelector"]),
        ({"resolution": "DNS", "addresses": ["10.0.0.0/24"]}, ["addresses"]),
        ({"ports": [WEB, WEB | {"number": 81}]}, ["ports.1.name"]),
        ({"ports": [WEB, WEB | {"name": "admin"}]}, ["ports.1.number"]),
        ({"ports": [WEB | {"number": 65536}]}, ["ports.0.number"]),
        ({"ports": [WEB | {"targetPort": 65536}]}, ["ports.0.targetPort"]),
        ({"resolution": "NONE", "endpoints": [MACHINE]}, ["endpoints"]),
        ({"resolution": "DNS_ROUND_ROBIN", "endpoints": [MACHINE, OTHER]}, ["endpoints"]),
        ({"hosts": ["*shop.test"], "workloadSelector": {}, "ports": None}, []),
        ({"addresses": ["10.0.0.0/24", "0fd:1::"]}, []),
    ],
)
def test_service_entries(spec, fields):
    assert wrong_fields("ServiceEntry", {"hosts": ["shop.test"], "ports": [WEB]} | spec) == fields


@pytest.mark.parametrize(
    ("spec", "fields"),
    [
        ({}, ["address"]),
        ({"address": "unix:///run/shop/"}, ["address"]),
        ({"address": "unix://shop.sock"}, ["address"]),
        ({"address": "unix://@shop", "ports": {"web": 80}}, ["ports"]),
        (MACHINE | {"ports": {"web": 65536}}, ["ports.web"]),
        (MACHINE | {"ports": {"w b": 80}}, ["ports.w b"]),
        ({"address": "unix://@shop"}, []),
        ({"network": "east"}, []),
    ],
)
def test_workload_entries(spec, fields):
    assert wrong_fields("WorkloadEntry", spec) == fields


@pytest.mark.parametrize(("name", "value"), [("duration", None), ("minimumPercent", 101), ("minimumPercent", -1)])
def test_warm_up(name, value):
    policy = {"loadBalancer": {"warmup": {"duration": "1m", name: value}}}
    found = wrong_fields("DestinationRule", {"host": "shop", "trafficPolicy": policy})
    assert found == [f"trafficPolicy.loadBalancer.warmup.{name}"]


def test_an_ingress_that_is_not_captured_needs_no_protocol():
    ingress = {"port": {"number": 9080}, "captureMode": "NONE", "defaultEndpoint": "127.0.0.1:8080"}
    listener = Compiled(istio("Sidecar", "own", ingress=[ingress])).get(LDS, "socket_10.244.0.11_9080")
    assert [chain.name.removeprefix("inbound|9080||own.book") for chain in listener.filter_chains] == [
        "|plain_http",
        "|plain",
        "",
    ]


def test_an_upgrade_of_inbound_requests_is_not_ignored_silently():
    pool = {"http": {"h2UpgradePolicy": "UPGRADE"}}
    spec = {"ingress": [{"port": {"number": 9080}, "connectionPool": pool}], "inboundConnectionPool": pool}
    assert diagnosed("Sidecar", spec, Code.NO_EFFECT) == [
        ("ingress", 0, "connectionPool", "http", "h2UpgradePolicy"),
        ("inboundConnectionPool", "http", "h2UpgradePolicy"),
    ]
