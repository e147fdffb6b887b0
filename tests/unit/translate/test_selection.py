"""Every tool gives the reason that selection gave for a loser, and sources stay out of what proxies are sent."""

import pytest

from controlplane.xds.resources import ResourceType
from meshctl.tools.describe.service import describe_service
from tests.support.compiled import Compiled
from tests.support.objects import (
    destination_rule,
    gateway,
    pod,
    port,
    route,
    server,
    service,
    sidecar,
    to,
    virtual_service,
)
from tests.support.traced import mesh_of, traced

STOCK = "stock.book.svc.cluster.local"
MESH = [
    service("stock", "10.96.0.5"),
    pod("stock", "10.244.0.5", {"app": "stock"}),
    pod("till", "10.244.0.6", {"app": "till"}),
    pod("edge", "10.244.0.7", {"istio": "ingressgateway"}, namespace="istio-system"),
    gateway("front", server("*")),
]
ANY = route("stock")
FOR_AUDIT = route("stock", match=[{"sourceLabels": {"app": "audit"}}])


def rules(name, year, *written, hosts=("stock",), **more):
    return virtual_service(name, *written, hosts=list(hosts), created=f"{year}-01-01T00:00:00Z", **more)


def on_gateway(name, year, *written, hosts=("shop.test",), gateways=("front",)):
    return rules(name, year, *written, hosts=hosts, gateways=list(gateways))


def lost_in_trace(mesh, url, caller=None):
    steps = (step for step in traced(mesh, url, caller=caller).steps if "does not apply: " in step.text)
    return {step.sources[0].key.name: step.text.partition(": ")[2] for step in steps}


@pytest.mark.parametrize(
    ("objects", "in_trace", "in_describe"),
    [
        (
            [rules("loser", 2020, FOR_AUDIT), rules("winner", 2021, ANY)],
            "it is for callers with the label app=audit",
            "none of its rules is for this caller and these ports",
        ),
        (
            [rules("loser", 2021, ANY), rules("winner", 2020, ANY)],
            "sidecars obey one for each host, and winner comes first",
            "VirtualService book/winner comes first",
        ),
        (
            [rules("loser", 2020, ANY, exportTo=["other"]), rules("winner", 2021, ANY)],
            "it is not exported to book",
            "it is not exported to the caller",
        ),
        (
            [rules("loser", 2020, route(STOCK), hosts=[STOCK], namespace="other"), sidecar("default", "./*")],
            "the caller's Sidecar does not import it",
            "the caller's Sidecar does not import it",
        ),
        (
            [
                virtual_service("shared", ANY, hosts=[]),
                rules("winner", 2020, {"delegate": {"name": "shared"}}),
                rules("loser", 2021, {"delegate": {"name": "shared"}}),
            ],
            "sidecars obey one for each host, and winner comes first",
            "VirtualService book/winner comes first",
        ),
    ],
)
def test_trace_and_describe_agree_on_why_a_sidecar_ignores_a_route_set(tmp_path, objects, in_trace, in_describe):
    mesh = mesh_of(tmp_path, *MESH, *objects)
    assert lost_in_trace(mesh, "http://stock:9080/", "till") == {"loser": in_trace}
    overruled = describe_service(mesh, STOCK, mesh.proxy_of(mesh.find_pod("till"))).sections["overruled"]
    assert [(setting.source.key.name, setting.value) for setting in overruled] == [("loser", in_describe)]


@pytest.mark.parametrize(
    ("loser", "reason"),
    [
        (on_gateway("loser", 2020, route("stock", match=[{"port": 81}])), "it is for port 81"),
        (
            on_gateway("loser", 2022, ANY),
            "VirtualService book/winner comes first, and also has a rule for every request",
        ),
        (
            on_gateway("loser", 2020, ANY, hosts=["*.test"]),
            "shop.test is more specific, and has a virtual host of its own",
        ),
        (on_gateway("loser", 2020, ANY, gateways=["back"]), "it is bound to no server here that admits its host"),
    ],
)
def test_trace_says_why_a_gateway_ignores_a_route_set(tmp_path, loser, reason):
    mesh = mesh_of(tmp_path, *MESH, on_gateway("winner", 2021, ANY), loser)
    assert lost_in_trace(mesh, "http://shop.test/") == {"loser": reason}


def test_a_conflict_names_the_destination_rule_that_wins_and_no_other():
    policy = {"loadBalancer": {"simple": "RANDOM"}}
    written = [
        destination_rule(name, "v1", host="stock", trafficPolicy=policy, created=f"{year}-01-01T00:00:00Z")
        for name, year in (("first", 2020), ("second", 2021), ("third", 2022))
    ]
    found = Compiled(*MESH, *written).diagnostics()
    assert [diagnostic.message for diagnostic in found if diagnostic.subject.name == "third"] == [
        "the subset v1 of DestinationRule book/first is used instead",
        "the trafficPolicy of DestinationRule book/first is used instead",
    ]


def test_a_rule_for_other_callers_changes_no_route_table_by_moving_the_rest():
    compiled = Compiled(*MESH, rules("stock", 2020, route("stock", timeout="3s")))
    before = compiled.snapshot()[ResourceType.RDS].get("9080").version
    compiled.apply(rules("stock", 2020, FOR_AUDIT, route("stock", timeout="3s")))
    assert compiled.snapshot()[ResourceType.RDS].get("9080").version == before
    compiled.apply(rules("stock", 2020, FOR_AUDIT, route("stock", timeout="4s")))
    assert compiled.snapshot()[ResourceType.RDS].get("9080").version != before


def test_describe_leaves_out_a_tls_rule_whose_sni_an_earlier_one_has(tmp_path):
    vault = service("vault", "10.96.0.6", [port("tls", 443)])
    same = [{"match": [{"sniHosts": ["vault"]}], "route": [to(host)]} for host in ("vault", "stock")]
    mesh = mesh_of(tmp_path, *MESH, vault, virtual_service("vault", tls=same))
    [table] = describe_service(mesh, "vault.book.svc.cluster.local", mesh.proxy_of(mesh.find_pod("till"))).sections[
        "routes"
    ]
    assert [setting.source.path for setting in table.settings] == [("spec", "tls", 0)]
