"""What `analyze`, `diff`, `describe` and the dashboard make of Ingresses."""

import pytest
import yaml

from meshctl.inputs.flags import InputOptions
from meshctl.inputs.loading import load
from meshctl.tools.dashboard.graph import MeshView
from meshctl.tools.dashboard.server import Form, answer
from tests.support.inspection import meshctl
from tests.support.objects import backend, host_rule, ingress, ingress_class, path, service, workload

EDGE = workload("edge", {"istio": "ingressgateway", "meshctl.io/proxy": "gateway"}, namespace="istio-system")
BASE = [
    ingress_class("mesh", "meshctl.io/envoy"),
    ingress_class("metal", "meshctl.io/haproxy"),
    *(each for name in ("web", "api") for each in (service(name), workload(name, {"app": name}))),
]
WEB, API = (f"{name}.book.svc.cluster.local" for name in ("web", "api"))


def shop(of_class, *paths, host="shop.test", **more):
    return ingress("shop", host_rule(host, path("/", "web"), *paths), of_class=of_class, **more)


@pytest.fixture
def write(tmp_path):
    def write(*objects, name="all"):
        (tmp_path / f"{name}.yaml").write_text(yaml.safe_dump_all(objects))
        return tmp_path / f"{name}.yaml"

    return write


def test_analyze_names_the_line_and_does_not_miss_what_files_cannot_show(write):
    tls = [{"hosts": ["shop.test"], "secretName": "kept-elsewhere"}]
    assert meshctl("analyze", write(*BASE, shop("mesh", tls=tls))).status == 0
    out = meshctl("analyze", file := write(*BASE, shop("mesh", path("/a", "api", port=81)))).out
    assert "MissingPort" in out and "spec.rules[0].http.paths[1].backend.service.port" in out and f"{file.name}:" in out


@pytest.mark.parametrize(
    ("of_class", "pods", "line"),
    [
        ("mesh", [EDGE], "shop.test:80 from istio-system/edge: [path is within /api] new rule (1 of 2): api:9080 100%"),
        ("mesh", [], "book/ingress/shop, shop.test: [path is within /api] none -> api:9080"),
        ("metal", [EDGE], "book/ingress/shop, shop.test: [path is within /api] none -> api:9080"),
    ],
)
def test_diff_says_what_a_path_changes(write, of_class, pods, line):
    base, change = write(*BASE, *pods, shop(of_class)), write(shop(of_class, path("/api", "api")), name="change")
    out = meshctl("diff", "--base", base, "-f", change).out
    assert out.partition("Traffic\n")[2].partition("\n\n")[0].strip() == line


def test_diff_says_that_the_provider_and_the_default_backend_change(write):
    change = write(shop("metal", defaultBackend=backend("api")), name="change")
    out = meshctl("diff", "--base", write(*BASE, shop("mesh")), "-f", change).out
    assert "provider meshctl.io/envoy -> meshctl.io/haproxy" in out and "default backend none -> api:9080" in out
    assert out.endswith("Only Ingresses change: book/ingress/shop.\n")


def test_describe_lists_a_gateway_s_ingresses(write):
    out = meshctl("describe", "pod", "edge.istio-system", "-f", write(*BASE, EDGE, shop("mesh", path("/a", "api")))).out
    assert "book/shop" in out and "path is within /a" in out


@pytest.mark.parametrize(("of_class", "pods"), [("mesh", [EDGE]), ("mesh", []), ("metal", [EDGE])])
def test_the_dashboard_draws_it(write, of_class, pods):
    inputs = InputOptions((str(write(*BASE, *pods, shop(of_class, path("/api", "api")))),))
    picture = MeshView(load(inputs), inputs)
    [node] = (each for each in picture.nodes.values() if each.kind == "gateway" and each.rules)
    assert [(rule.when, rule.shares[0].to.node, rule.source.key.name) for rule in node.rules] == [
        (("host is shop.test", "path is within /api"), API, "shop"),
        (("host is shop.test",), WEB, "shop"),
    ]
    if pods:
        assert answer(picture, Form(node.url))["hops"] == [((node.id, ""), (WEB, ""))]
