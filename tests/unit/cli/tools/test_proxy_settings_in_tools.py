"""What `trace`, `describe` and `diff` say of a pod's own settings."""

import json
from pathlib import Path

import pytest
import yaml

from meshctl.cli import main
from tests.support.objects import annotated, gateway, manifest, route, service, virtual_service, workload
from tests.support.policies import policy, rule


def edge(text):
    written = workload("edge", {"istio": "ingressgateway", "meshctl.io/proxy": "gateway"})
    written["spec"]["template"] = annotated(written["spec"]["template"], {"proxy.istio.io/config": text})
    return written


BASE = [
    service("reviews"),
    workload("reviews", {"app": "reviews"}),
    gateway("front"),
    virtual_service("edge", route("reviews"), hosts=["shop.test"], gateways=["front"]),
    policy("block", rule({"remoteIpBlocks": ["192.0.2.1"]}), app="reviews", action="DENY"),
]
TWO, BROKEN = (f"gatewayTopology: {{numTrustedProxies: {number}}}" for number in (2, "two"))
WORKERS = manifest("networking.istio.io/v1beta1", "ProxyConfig", "workers", spec={"concurrency": 4})


@pytest.fixture
def run(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(*arguments, **files):
        for name, objects in files.items():
            Path(name).write_text(yaml.safe_dump_all(objects))
        main(list(arguments))
        return "".join(capsys.readouterr())

    return run


@pytest.mark.parametrize(
    ("text", "client", "is_denied"),
    [(TWO, "192.0.2.1", True), (TWO, "192.0.2.2", False), ("", "192.0.2.1", False), (BROKEN, "192.0.2.2", True)],
)
def test_trace_judges_the_client_that_the_gateway_finds(run, text, client, is_denied):
    header = f"x-forwarded-for: {client}, 198.51.100.7"
    out = run(*"trace -f base -n book --from edge http://shop.test/ -H".split(), header, base=[*BASE, edge(text)])
    assert ("Status 403" if is_denied else "Reaches reviews") in out


def test_diff_names_what_an_annotation_changes_and_where(run):
    new = edge("gatewayTopology: {numTrustedProxies: 2, proxyProtocol: {}}")
    out = run(*"diff --base base -f new -ojson".split(), base=[*BASE, edge("")], new=[new])
    report, _ = json.JSONDecoder().raw_decode(out)
    assert {change["text"] for change in report["changes"]} == {
        "book/edge, listener 0.0.0.0_80: [HTTP] trusted proxies 0 -> 2",
        "book/edge, listener 0.0.0.0_80: PROXY protocol off -> on",
        "book/reviews: client's address by X-Forwarded-For -> as the gateway finds it",
    }


def test_diff_says_that_a_proxy_config_waits_for_new_pods(run):
    assert "only when it is made again" in run("diff", "--base", "base", "-f", "new", base=BASE, new=[WORKERS])


def test_describe_shows_the_settings_and_a_mistake_which_the_gateway_reports_too(run):
    objects = [*BASE, WORKERS, edge(f"{BROKEN}\nproxyHeaders: {{server: {{value: shop}}}}")]
    out = " ".join(run(*"describe pod edge -n book -f base".split(), base=objects).split())
    for line in (
        "ProxyConfig book/workers (read when a pod is made)",
        "concurrency 4",
        "trusted proxies unknown",
        "Server header shop",
        "gatewayTopology.numTrustedProxies expected a whole number",
        "warning[UnusableValue]: a pod that this selects has a mistake",
    ):
        assert line in out
