"""The less usual things in a repository: none hides a mistake or a loss, and none causes a finding."""

import textwrap
from pathlib import Path

import pytest
import yaml

from meshctl.cli import main
from tests.support.components import require
from tests.support.expired import certificate_until
from tests.support.objects import route, service, virtual_service, workload
from tests.unit.cli.tools.test_analyze import repository  # noqa: F401

APP = [service("a"), workload("a", {"app": "a"})]
MISTYPED = virtual_service("a", route("a") | {"tiemout": "1s"})
LOST = {"metadata": {"annotations": {"sidecar.istio.io/proxyImage": "a"}}}
VALUES = {"meshConfig": {"enableAutoMtls": False}}


@pytest.fixture
def repo(repository):  # noqa: F811
    repository.write("app.yaml", *APP)
    return repository


def found(repo, *paths):
    return [(each["code"], each["field"]) for each in repo.report(*paths)["diagnostics"]]


def custom(kind, **spec):
    return {"apiVersion": "example.com/v1", "kind": kind, "metadata": {"name": "x"}, "spec": spec}


def test_a_named_file_is_read_though_its_folder_passes_it_over(repo):
    repo.write("kustomization.yaml", {"resources": ["app.yaml"]})
    repo.write("more.yaml", MISTYPED)
    for paths in ((".", "more.yaml"), ("more.yaml", ".")):
        assert found(repo, *paths) == [("UnknownField", "spec.http[0].tiemout")]
        assert "more.yaml" not in str(repo.report(*paths)["notes"])


def test_a_kustomization_of_flux_hides_no_file(repo):
    flux = custom("Kustomization", path="./apps") | {"apiVersion": "kustomize.toolkit.fluxcd.io/v1"}
    repo.write("kustomization.yaml", flux)
    repo.write("rules.yaml", MISTYPED)
    assert found(repo) == [("UnknownField", "spec.http[0].tiemout")]


def test_a_part_that_is_left_out_does_not_excuse_an_invalid_kustomization(repo):
    require("kubectl")
    repo.write("kustomization.yaml", {"resources": ["app.yaml"], "helmCharts": [{"name": "x"}], "namespce": "shop"})
    [error] = repo.report()["diagnostics"]
    assert error["code"] == "InvalidFile"
    assert 'unknown field "namespce";' in error["message"]


@pytest.mark.parametrize(
    "text", [textwrap.indent(yaml.safe_dump(MISTYPED) + "oops: [", "    "), yaml.safe_dump([MISTYPED])]
)
def test_a_broken_manifest_is_an_error_however_it_is_indented(repo, text):
    Path("rules.yaml").write_text(text)
    assert {(each["severity"], each["file"]) for each in repo.report()["diagnostics"]} == {("error", "rules.yaml")}


@pytest.mark.parametrize("name", ["b.yaml", "b.yaml.j2"])
def test_what_a_template_may_define_is_not_missing(repo, name):
    Path(name).write_text("{% if wanted %}\n" + yaml.safe_dump(service("billing")) + "{% endif %}\n")
    repo.write("rules.yaml", virtual_service("a", route("billing"), route("absent") | {"name": "other"}))
    messages = [each["message"] for each in repo.report()["diagnostics"] if each["code"] == "MissingHost"]
    assert [message.split(".")[0] for message in messages] == ["there is no Service absent"]


@pytest.mark.parametrize(
    ("spec", "path"),
    [
        ({"workloadRef": {"name": "a"}, "template": LOST}, "template"),
        ({"jobTargetRef": {"template": LOST}}, "jobTargetRef.template"),
        ({"groups": [{"podTemplate": LOST}]}, "groups[0].podTemplate"),
    ],
)
def test_a_pod_template_is_checked_wherever_an_object_holds_it(repo, spec, path):
    repo.write("job.yaml", custom("Training", **spec))
    assert found(repo) == [("UnsupportedField", f"spec.{path}.metadata.annotations.sidecar.istio.io/proxyImage")]


@pytest.mark.parametrize(
    ("holder", "path"),
    [
        (VALUES, ""),
        (custom("Application", source={"helm": {"values": yaml.safe_dump(VALUES)}}), "spec.source.helm.values."),
        (custom("Application", sources=[{"helm": {"valuesObject": VALUES}}]), "spec.sources[0].helm.valuesObject."),
    ],
)
def test_mesh_config_is_found_in_helm_values_of_any_form(repo, holder, path):
    repo.write("values.yaml", holder)
    assert found(repo) == [("UnsupportedField", f"{path}meshConfig.enableAutoMtls")]


@pytest.mark.parametrize(("networks", "count"), [({}, 0), ({"east": {"gateways": []}}, 1)])
def test_istios_networks_are_lost(repo, networks, count):
    data = {"mesh": "{}", "meshNetworks": yaml.safe_dump({"networks": networks})}
    repo.write("istio.yaml", {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "istio"}, "data": data})
    assert found(repo) == [("UnsupportedField", "data.meshNetworks")] * count


@pytest.mark.parametrize(("name", "count"), [("${ACCOUNT}", 0), ("job-${ID}", 1)])
def test_an_account_with_a_placeholder_may_be_the_one_that_a_policy_names(repo, name, count):
    rules = [{"from": [{"source": {"principals": ["cluster.local/ns/book/sa/web"]}}]}]
    policy = custom("AuthorizationPolicy", rules=rules) | {"apiVersion": "security.istio.io/v1"}
    account = {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": name, "namespace": "book"}}
    repo.write("policy.yaml", policy, account)
    assert found(repo) == [("UnknownServiceAccount", "spec.rules[0]")] * count


def test_a_placeholder_may_stand_for_a_whole_map_of_a_pod(repo):
    template = {"metadata": {"annotations": "${ANNOTATIONS}"}, "spec": {"containers": [{"name": "b", "image": "b"}]}}
    nested = {"metadata": {"annotations": {"sidecar.istio.io/proxyCPU": "${CPU}"}}}
    repo.write("b.yaml", workload("b", {}, template=template), custom("Training", worker={"template": nested}))
    assert found(repo) == []


def test_a_placeholder_in_one_field_does_not_hide_a_missing_host(repo):
    repo.write("rules.yaml", virtual_service("a", route("absent") | {"timeout": "${TIMEOUT}"}))
    assert [code for code, _ in found(repo)] == ["MissingHost"]


def test_describe_takes_fetch_remote_before_the_kind(repo, capsys):
    assert main(["describe", "--fetch-remote", "deploy/a", "-f", "."]) == 0
    assert capsys.readouterr().out.startswith("Pod a.book\n")


@pytest.mark.parametrize(
    ("patch", "status"),
    [
        ({"patch": yaml.safe_dump(virtual_service("a", route("a") | {"timeout": "3s"}))}, 2),
        ({"patch": "[{op: remove, path: /spec/selector}]", "target": {"kind": "Service"}}, 2),
        ({"patch": "[{op: add, path: /spec/replicas, value: 2}]", "target": {"kind": "Deployment"}}, 0),
    ],
)
def test_without_kustomize_a_patch_to_a_rule_is_not_taken_for_no_difference(repo, monkeypatch, capsys, patch, status):
    monkeypatch.setenv("PATH", "")
    repo.write("base/all.yaml", *APP, virtual_service("a", route("a")))
    repo.write("base/kustomization.yaml", {"resources": ["all.yaml"]})
    repo.write("prod/kustomization.yaml", {"resources": ["../base"], "patches": [patch]})
    assert main(["diff", "--base", "base", "-f", "prod"]) == status
    assert ("its patches to Istio's objects" in "".join(capsys.readouterr())) == bool(status)


@pytest.mark.parametrize(
    ("namespace", "year", "count"),
    [("istio-system", 2020, 1), ("default", 2020, 1), ("default", 2200, 0), ("other", 2020, 0)],
)
def test_an_expired_certificate_is_found_though_the_files_lack_the_gateways_pods(repo, namespace, year, count):
    port, tls = {"number": 443, "name": "https", "protocol": "HTTPS"}, {"mode": "SIMPLE", "credentialName": "shop"}
    gateway = custom("Gateway", selector={"istio": "edge"}, servers=[{"port": port, "hosts": ["*"], "tls": tls}])
    secret = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "shop", "namespace": namespace}}
    repo.write("gateway.yaml", gateway | {"apiVersion": "networking.istio.io/v1"})
    repo.write("secret.yaml", secret | {"stringData": certificate_until(year)})
    assert found(repo) == [("ExpiredCertificate", "spec.servers[0].tls.credentialName")] * count
