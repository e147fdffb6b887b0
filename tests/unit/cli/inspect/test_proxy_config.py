"""Tables, filters, JSON and YAML, from a small dump in the form that Envoy writes."""

import io
import json
import re
import sys

import pytest
import yaml

from meshctl.cli import main
from meshctl.inspect.proxy_config import tables

TYPES = "type.googleapis.com/envoy"
HTTP = f"{TYPES}.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager"
TCP = f"{TYPES}.extensions.filters.network.tcp_proxy.v3.TcpProxy"
REVIEWS = "reviews.book.svc.cluster.local"
V1, INBOUND, DB = f"outbound|9080|v1|{REVIEWS}", f"inbound|9080|http|{REVIEWS}", "outbound|5432||db.shop.svc"


def address(host, port):
    return {"socket_address": {"address": host, "port_value": port}}


def chain(kind, config, **match):
    return {"filter_chain_match": match, "filters": [{"name": "any", "typed_config": {"@type": kind, **config}}]}


def listener(name, host, port, *chains, **fields):
    typed = {"@type": f"{TYPES}.config.listener.v3.Listener", "name": name, "address": address(host, port)}
    return {"name": name, "active_state": {"listener": typed | {"filter_chains": chains, **fields}}}


def route_table(name, *hosts):
    return {"@type": f"{TYPES}.config.route.v3.RouteConfiguration", "name": name, "virtual_hosts": hosts}


def cluster(name, **fields):
    return {"cluster": {"@type": f"{TYPES}.config.cluster.v3.Cluster", "name": name, **fields}}


def section(name, **fields):
    return {"@type": f"{TYPES}.admin.v3.{name}ConfigDump", **fields}


def config_dump():
    rule = "/apis/networking.istio.io/v1/namespaces/book/virtual-service/by-user"
    from_rule = {"metadata": {"filter_metadata": {"istio": {"config": rule}}}, "route": {"cluster": V1}}
    jason = {"name": "end-user", "string_match": {"exact": "jason"}}
    anonymous = {"name": "cookie", "present_match": True, "invert_match": True}
    debug = {"name": "debug", "string_match": {"safe_regex": {"regex": "1|on"}}}
    reviews = {
        "name": f"{REVIEWS}:9080",
        "domains": [REVIEWS, f"{REVIEWS}:9080", f"{REVIEWS}.", "reviews", "reviews.book", "reviews.book.svc", "[::9]"],
        "routes": [
            {"match": {"prefix": "/", "headers": [jason]}, **from_rule},
            {"match": {"path": "/a", "headers": [anonymous], "query_parameters": [debug]}, **from_rule},
            {"match": {"safe_regex": {"regex": "/v[12]"}}, "route": {"cluster": V1}},
        ],
    }
    local = {"name": "local", "domains": ["*"], "routes": [{"match": {"prefix": "/"}, "route": {"cluster": INBOUND}}]}
    split = {"weighted_clusters": {"clusters": [{"name": "a", "weight": 9}, {"name": "b", "weight": 1}]}}
    listeners = [
        listener(
            "virtualInbound",
            "0.0.0.0",
            15006,
            chain(HTTP, {"route_config": {"name": INBOUND, "virtual_hosts": [local]}}, destination_port=9080),
            chain(TCP, split, server_names=["db"], prefix_ranges=[{"address_prefix": "10.0.0.0", "prefix_len": 8}]),
            default_filter_chain=chain(TCP, {"cluster": "PassthroughCluster"}),
            additional_addresses=[{"address": address("::", 15006)}],
        ),
        listener(
            "0.0.0.0_9080",
            "0.0.0.0",
            9080,
            chain(HTTP, {"rds": {"route_config_name": "9080"}}, application_protocols=["http/1.0", "http/1.1", "h2c"]),
            default_filter_chain=chain(TCP, {"cluster": "BlackHoleCluster"}),
        ),
        listener("10.96.0.7_5432", "10.96.0.7", 5432, chain(TCP, {"cluster": DB})),
    ]
    assignment = {
        "@type": f"{TYPES}.config.endpoint.v3.ClusterLoadAssignment",
        "cluster_name": "shared",
        "endpoints": [
            {"lb_endpoints": [{"endpoint": {"address": address("10.0.0.9", 80)}, "health_status": "HEALTHY"}]}
        ],
    }
    node = {"id": "sidecar~a", "user_agent_build_version": {"version": {"major_number": 1, "minor_number": 40}}}
    configs = [
        section("Bootstrap", bootstrap={"node": node}, last_updated="2026-01-01T00:00:00Z"),
        section(
            "Clusters",
            static_clusters=[cluster("xds", cluster_type={"name": "envoy.clusters.dns"})],
            dynamic_active_clusters=[
                cluster(V1, type="EDS", eds_cluster_config={"service_name": "shared"}),
                cluster(INBOUND),
                cluster(DB, type="EDS"),
                cluster(f"outbound|9080||{REVIEWS}", type="EDS"),
            ],
        ),
        section("Listeners", dynamic_listeners=listeners),
        section(
            "Routes",
            static_route_configs=[{"route_config": route_table(INBOUND, local)}] * 2,
            dynamic_route_configs=[
                {"route_config": route_table("10000", {"name": "empty", "domains": ["a:1"]})},
                {"route_config": route_table("9080", reviews)},
            ],
        ),
        section("Endpoints", dynamic_endpoint_configs=[{"endpoint_config": assignment}]),
    ]
    return {"configs": configs}


def cluster_statuses():
    def host(where, status, **flags):
        return {"address": where, "health_status": {"eds_health_status": status, **flags}}

    ejected = host(address("10.0.0.10", 80), "HEALTHY", failed_outlier_check=True)
    statuses = [
        {"name": V1, "added_via_api": True, "host_statuses": [ejected, host(address("10.0.0.9", 80), "DRAINING")]},
        {"name": DB, "host_statuses": [host(address("fd00::7", 5432), "HEALTHY")]},
        {"name": "xds", "host_statuses": [host({"pipe": {"path": "/run/xds"}}, "HEALTHY")]},
        {"name": "BlackHoleCluster"},
    ]
    return {"cluster_statuses": statuses}


@pytest.fixture
def pc(monkeypatch, capsys):
    def run(command, dump=None, status=0):
        data = dump if isinstance(dump, bytes) else json.dumps(config_dump() if dump is None else dump).encode()
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(data)))
        assert main(["pc", *command.split(), "-f", "-"]) == status
        printed = capsys.readouterr()
        assert not status or (printed.out, printed.err.count("\n")) == ("", 1)
        return printed

    return run


def rows(printed):
    return [re.split(" {3,}", line) for line in printed.out.splitlines()[1:]]


def test_cluster_table(pc):
    assert pc("cluster --fqdn book.svc.cluster.local").out == (
        "SERVICE FQDN                       PORT   SUBSET   DIRECTION   TYPE\n"
        "reviews.book.svc.cluster.local     9080   -        outbound    EDS\n"
        "reviews.book.svc.cluster.local     9080   http     inbound     STATIC\n"
        "reviews.book.svc.cluster.local     9080   v1       outbound    EDS\n"
    )
    assert rows(pc("cluster --fqdn xds")) == [["xds", "-", "-", "-", "envoy.clusters.dns"]]


def test_listener_table(pc):
    assert rows(pc("listener")) == [
        ["10.96.0.7", "5432", "ALL", f"Cluster: {DB}"],
        ["0.0.0.0", "9080", "App: HTTP", "Route: 9080"],
        ["0.0.0.0", "9080", "ALL", "BlackHoleCluster"],
        ["0.0.0.0,::", "15006", "Addr: *:9080", f"Cluster: {INBOUND}"],
        ["0.0.0.0,::", "15006", "SNI: db; Addr: 10.0.0.0/8", "Cluster: a (weight 9), b (weight 1)"],
        ["0.0.0.0,::", "15006", "ALL", "PassthroughCluster"],
    ]


def test_route_table(pc):
    reviews = ["9080", f"{REVIEWS}:9080", "reviews, reviews.book + 1 more..."]
    assert rows(pc("route")) == [
        [*reviews, "/* end-user=jason", "by-user.book"],
        [*reviews, "/a !cookie ?debug~1|on", "by-user.book"],
        [*reviews, "regex /v[12]"],
        ["10000", "empty", "a:1", "/*", "404"],
        [INBOUND, "local", "*", "/*"],
    ]


def test_endpoint_table(pc):
    assert rows(pc("endpoint", cluster_statuses())) == [
        ["unix:///run/xds", "HEALTHY", "OK", "xds"],
        ["10.0.0.9:80", "DRAINING", "OK", V1],
        ["10.0.0.10:80", "HEALTHY", "FAILED", V1],
        ["[fd00::7]:5432", "HEALTHY", "OK", DB],
    ]


def test_a_config_dump_names_endpoints_by_cluster_and_cannot_tell_of_ejection(pc):
    assert rows(pc("endpoint")) == [["10.0.0.9:80", "HEALTHY", "-", V1]]


def test_bootstrap(pc):
    assert list(json.loads(pc("bootstrap").out)) == ["bootstrap", "lastUpdated"]
    assert pc("bootstrap -o short").out == "Node ID:         sidecar~a\nEnvoy Version:   1.40.0\n"


@pytest.mark.parametrize(
    ("command", "names"),
    [
        ("l --port 9080", ["0.0.0.0_9080"]),
        ("l --port 908", []),
        ("listeners --address [0::0]", ["virtualInbound"]),
        ("l --address 10.96.0.7 --port 9080", []),
        ("l --type http", ["0.0.0.0_9080"]),
        ("l --type TCP", ["10.96.0.7_5432"]),
        ("l --type HTTP+TCP", ["virtualInbound"]),
        ("routes --name 9080", ["9080"]),
        ("r --name 908", []),
        (f"clusters --fqdn {V1}", [V1]),
        ("c --subset v", [V1]),  # The v of "svc" is not in a subset.
        ("c --direction INBOUND", [INBOUND]),
        ("c --port 5432", [DB]),
        (f"endpoints --cluster {DB}", [DB]),
        ("ep --cluster outbound", []),
        ("ep --address FD00:0::7", [DB]),
        ("ep --port 80", [V1]),
        ("ep --status draining", [V1]),
    ],
)
def test_filters(pc, command, names):
    dump = cluster_statuses() if command.startswith("e") else None
    assert [each["name"] for each in json.loads(pc(f"{command} -o json", dump).out)] == names


def test_json_has_bare_resources_in_camel_case(pc):
    expected = {"name": V1, "type": "EDS", "edsClusterConfig": {"serviceName": "shared"}}
    assert json.loads(pc("-o json cluster --subset v1").out) == [expected]
    host = {
        "address": {"socketAddress": {"address": "10.0.0.9", "portValue": 80}},
        "healthStatus": {"edsHealthStatus": "DRAINING"},
    }
    printed = pc("endpoint --address 10.0.0.9 -o json", cluster_statuses())
    assert json.loads(printed.out) == [{"name": V1, "addedViaApi": True, "hostStatuses": [host]}]


@pytest.mark.parametrize("kind", ["listener", "route", "cluster", "endpoint", "bootstrap", "all"])
def test_yaml_and_our_own_dump_say_the_same(pc, kind):
    own_dump = pc("all -o json").out.encode()
    assert pc(f"{kind} -o short", own_dump).out == pc(f"{kind} -o short").out
    assert yaml.safe_load(pc(f"{kind} -o yaml", own_dump).out) == json.loads(pc(f"{kind} -o json").out)


def test_yaml_quotes_what_other_readers_would_not_take_for_a_string(pc):
    dump = {"configs": [section("Clusters", static_clusters=[cluster("12e456"), cluster("y")])]}
    assert pc("cluster -o yaml", dump).out == "- name: '12e456'\n- name: 'y'\n"


def test_all_applies_each_filter_to_its_tables(pc):
    expected = [
        "bootstrap -o short",
        "cluster --port 5432",
        "listener --port 5432",
        "route --name 9080",
        "ep --port 5432",
    ]
    assert pc("all --port 5432 --name 9080").out == "\n".join(pc(command).out for command in expected)


def test_a_dump_that_lacks_what_is_asked_for(pc):
    without_endpoints = {"configs": config_dump()["configs"][:-1]}
    assert "include_eds" in pc("endpoint", without_endpoints, status=1).err
    assert "holds no endpoints" in pc("all", without_endpoints).err
    assert "holds no endpoints" in pc("all --status healthy", without_endpoints, status=1).err
    for command in ("listener", "bootstrap", "all", "all -o json"):
        assert "save Envoy's whole /config_dump" in pc(command, cluster_statuses(), status=1).err


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"])
def test_dumps_as_windows_saves_them(pc, encoding):
    saved = json.dumps(config_dump(), indent=1).replace("\n", "\r\n").encode(encoding)
    assert pc("all", saved).out == pc("all").out


@pytest.mark.parametrize(
    ("data", "problem"),
    [
        (b"", "is empty"),
        (b'{\n "configs": [', "invalid JSON at line 2"),
        (b"xds::default_priority::max_connections::1024", "invalid JSON at line 1"),
        (b"\x1f\x8b\x08\x08", "not valid UTF-8"),
        (b"[" * 100_000, "nested too deeply"),
        (b'[{"name": "a"}]', "expected the output of /config_dump"),
        (b'{"configs": [1]}', "expected the output of /config_dump"),
        ({"configs": [section("Clusters", static_clusters={})]}, "static_clusters should be a list"),
        ({"configs": [section("Clusters", static_clusters=[cluster(5)])]}, "Cluster.name should be a string"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_not_a_dump(pc, data, problem):
    assert problem in pc("cluster", data, status=1).err


def test_names_cannot_drive_the_terminal(pc):
    dump = {"configs": [section("Clusters", static_clusters=[cluster("a\x1b[2J\nb")])]}
    for output in ("short", "json", "yaml"):
        assert "\x1b" not in pc(f"cluster -o {output}", dump).out


def test_a_route_that_only_serves_to_ask_for_a_host_says_so():
    routes = [{"name": name, "match": {"prefix": "/"}} for name in ("on-demand|look-up", "allow_any")]
    table = {"name": "80", "virtualHosts": [{"name": "allow_any", "domains": ["*"], "routes": routes}]}
    printed = tables.route_table([table])
    assert [line.partition("/*")[2].strip() for line in printed.splitlines()[1:]] == ["(on-demand|look-up)", ""]
