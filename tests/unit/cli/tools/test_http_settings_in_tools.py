"""What `diff`, `describe` and `trace` say of the mesh's settings for HTTP."""

import json
from pathlib import Path

import pytest
import yaml

from meshctl.cli import main
from tests.support.objects import gateway, port, route, security, service, virtual_service, workload
from tests.support.policies import mesh_settings, policy, rule

BASE = [
    service("reviews"),
    service("web", "10.96.0.31", [port("web", 8080)]),
    *(workload(name, {"app": name}) for name in ("reviews", "web")),
    workload("edge", {"istio": "ingressgateway", "meshctl.io/proxy": "gateway"}),
    gateway("front"),
    virtual_service("edge", route("reviews"), hosts=["shop.test"], gateways=["front"]),
]
ALL = "book/*, book/edge"


@pytest.fixture
def run(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(arguments, **files):
        for name, objects in files.items():
            Path(name).write_text(yaml.safe_dump_all(objects))
        main(arguments.split())
        return capsys.readouterr().out

    return run


def changes(run, new, base=BASE):
    report = json.loads(run("diff --base base -f new -ojson", base=base, new=[new]))
    return [change["text"] for change in report["changes"]]


def headers(**fields):
    return {"defaultConfig": {"proxyHeaders": fields}}


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"pathNormalization": {"normalization": "NONE"}}, f"{ALL}: path normalization BASE -> NONE"),
        (
            {"pathNormalization": {"normalization": "DECODE_AND_MERGE_SLASHES"}},
            f"{ALL}: path normalization BASE -> DECODE_AND_MERGE_SLASHES",
        ),
        (headers(server={"value": "shop"}), f"{ALL}: Server header the application's -> shop"),
        (headers(requestId={"disabled": True}), f"{ALL}: X-Request-Id on -> off"),
        (headers(xForwardedPort={"enabled": True}), f"{ALL}: X-Forwarded-Port off -> on"),
        (headers(envoyDebugHeaders={"disabled": True}), f"{ALL}: Envoy's debug headers on -> off"),
        (headers(preserveHttp1HeaderCase=True), f"{ALL}: case of header names lower -> kept"),
        (headers(forwardedClientCert="SANITIZE_SET"), "book/*: X-Forwarded-Client-Cert APPEND_FORWARD -> SANITIZE_SET"),
        (
            headers(setCurrentClientCertDetails={"cert": True}),
            "book/*: X-Forwarded-Client-Cert details: cert off -> on",
        ),
        ({"gatewayLimits": {"maxRequestHeadersCount": 200}}, "book/edge: limit on request headers 100 -> 200"),
    ],
)
def test_diff_says_once_what_a_setting_changes_everywhere(run, settings, expected):
    assert changes(run, mesh_settings(**settings)) == [expected]


@pytest.mark.parametrize("mode", ["PERMISSIVE", "STRICT"])
def test_diff_says_that_a_policy_has_silent_clients_read_as_http(run, mode):
    base = [*BASE, security("PeerAuthentication", "mode", mtls={"mode": mode})]
    found = changes(run, policy("get", rule(methods=["GET"]), app="web"), base)
    assert [text for text in found if "port 8080" in text or "filter chains" in text] == [
        "book/web, port 8080: a silent client is taken for TCP -> HTTP"
    ]


@pytest.mark.parametrize("command", ["describe svc/reviews", "trace --from web http://reviews:9080/"])
def test_retries_come_from_the_settings_unless_a_rule_has_some(run, command):
    mesh = [*BASE, mesh_settings(defaultHttpRetryPolicy={"attempts": 5})]
    own = virtual_service("reviews", route("reviews", retries={"attempts": 3}))
    assert "data.mesh.defaultHttpRetryPolicy" in run(f"{command} -n book -f mesh", mesh=mesh)
    assert "defaultHttpRetryPolicy" not in run(f"{command} -n book -f mesh", mesh=[*mesh, own])


def test_the_settings_do_not_retry_what_is_passed_through(run):
    mesh = [*BASE, mesh_settings(defaultHttpRetryPolicy={"attempts": 5})]
    output = run("trace --from web http://unknown.test:9080/ -n book -f mesh", mesh=mesh)
    assert "retries" in output and "defaultHttpRetryPolicy" not in output
