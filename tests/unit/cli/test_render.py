"""`meshctl render` on files. Other tests compare it with real Envoy."""

import json

import pytest
import yaml
from envoy.config.cluster.v3 import cluster_pb2

from controlplane.xds.resources import CDS, field
from meshctl.inspect.resources import decode
from tests.support import ROOT
from tests.support.inspection import in_force, meshctl
from tests.support.objects import destination_rule, pod

FILES = ROOT / "meshctl/demo/files"
DEMO = ("-f", FILES / "workloads.yaml", "-f", FILES / "rules")


def render(*flags, proxy="productpage-v1"):
    return meshctl("render", "--proxy", proxy, *DEMO, *flags)


def test_proxy_config_reads_it(tmp_path):
    (tmp_path / "dump").write_text(render().out)
    outcome = meshctl("pc", "all", "--file", tmp_path / "dump")
    assert (outcome.status, outcome.err) == (0, "")
    for expected in ("sidecar~10.244.0.11~productpage-v1.book", "Route: 9080", "allow_any", "10.244.0.15:9080"):
        assert expected in outcome.out


def test_it_is_narrowed_by_type_and_name():
    flags = ("--type", "cluster", "--type", "endpoint", "--name", "|v2|")
    found = in_force(render(*flags).out)
    name = "outbound|9080|v2|reviews.book.svc.cluster.local"
    assert {kind: list(each) for kind, each in found.items() if each} == {"cluster": [name], "endpoint": [name]}
    assert yaml.safe_load(render(*flags, "-o", "yaml").out) == json.loads(render(*flags).out)


def test_a_field_that_is_newer_than_our_schema_has_its_name(tmp_path):
    rule = destination_rule("ratings", trafficPolicy={"retryBudget": {"budgetInterval": "1500ms"}})
    (tmp_path / "budget.yaml").write_text(yaml.safe_dump(rule))
    [cluster] = in_force(render("-f", tmp_path, "--type", "cluster", "--name", "ratings").out)["cluster"].values()
    assert cluster["circuitBreakers"]["thresholds"][0]["retryBudget"]["budgetInterval"] == "1.500s"


def test_a_field_or_a_type_that_nothing_knows_is_shown_encoded():
    cluster = cluster_pb2.Cluster(name="a")
    cluster.transport_socket.typed_config.type_url, cluster.transport_socket.typed_config.value = "x/new.Type", b"abc"
    cluster.circuit_breakers.MergeFromString(field(15, b"def"))
    decoded = decode(CDS.value, cluster.SerializeToString())
    assert decoded["transportSocket"]["typedConfig"] == {"@type": "x/new.Type", "value": "YWJj"}
    assert decoded["circuitBreakers"] == {"unknownField15": ["ZGVm"]}


@pytest.mark.parametrize(
    ("proxy", "flags", "message"),
    [
        ("reviews-v9", (), "there is no running pod reviews-v9; did you mean "),
        ("bare", (), "bare.book has no sidecar and is no gateway"),
        ("gateway", ("--type", "route", "--name", "9080"), "gateway.book gets no route whose name contains '9080'"),
    ],
)
def test_what_cannot_be_rendered_is_one_line(tmp_path, proxy, flags, message):
    (tmp_path / "bare.yaml").write_text(
        yaml.safe_dump(pod("bare", "10.244.0.99", {"sidecar.istio.io/inject": "false"}))
    )
    outcome = render("-f", tmp_path, *flags, proxy=proxy)
    assert (outcome.status, outcome.out, outcome.err.count("\n")) == (1, "", 1) and message in outcome.err


def test_a_file_that_cannot_be_read_is_not_passed_over(tmp_path):
    (tmp_path / "broken.yaml").write_text("a: [")
    assert "broken.yaml" in render("-f", tmp_path).err
