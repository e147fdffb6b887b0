"""Folders with kustomizations, as the real kustomize in kubectl builds them."""

import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
import yaml

from meshctl.cli import main
from tests.support.components import require
from tests.support.gateway_objects import rule
from tests.support.gateway_shop import APPS, EDGE, on_edge
from tests.support.objects import destination_rule, gateway, manifest, route, server, service, virtual_service, workload
from tests.unit.cli.tools.test_analyze import TYPO, repository  # noqa: F401

ALL = [service("a", namespace=None), workload("a", {"app": "a", "version": "v1"}, namespace=None)]
RULES = [virtual_service("a", route("a", "v1"), namespace=None), destination_rule("a", "v1", namespace=None)]


@pytest.fixture
def repo(repository):  # noqa: F811
    require("kubectl")
    repository.write("base/app.yaml", *ALL)
    repository.write("base/rules.yaml", *RULES)
    kustomization(repository, "base", resources=["app.yaml", "rules.yaml"])
    return repository


def kustomization(repo, folder, **fields):
    repo.write(f"{folder}/kustomization.yaml", fields)


def found(repo, *paths):
    return [(each["code"], each["file"], each["kustomization"]) for each in repo.report(*paths)["diagnostics"]]


def to_subset(name):
    return virtual_service("a", route("a", name), namespace=None)


def test_the_namespace_of_a_kustomization_applies_in_every_tool(repo, capsys):
    kustomization(repo, "prod", namespace="shop", resources=["../base"])
    assert repo.run("--complete", "prod") == (0, "No problems in 4 objects.\n", "")
    assert main(["trace", "-f", "prod", "--from", "a.shop", "http://a:9080/"]) == 0
    output = capsys.readouterr().out
    assert "outbound|9080|v1|a.shop.svc.cluster.local" in output
    assert "(base/rules.yaml:" in output


def test_diff_compares_two_overlays_as_they_are_built(repo, capsys):
    repo.write("next/patch.yaml", virtual_service("a", route("a", "v1", timeout="7s"), namespace=None))
    kustomization(repo, "now", namespace="shop", resources=["../base"])
    kustomization(repo, "next", namespace="shop", resources=["../base"], patches=[{"path": "patch.yaml"}])
    assert main(["diff", "--base", "now", "-f", "now", "--prune"]) == 0
    assert main(["diff", "--base", "now", "-f", "next", "--prune"]) == 1
    assert "VirtualService shop/a" in capsys.readouterr().out


def test_a_finding_has_the_line_in_the_base_and_names_the_overlay(repo):
    repo.write("base/rules.yaml", f"{yaml.safe_dump(RULES[1])}---\n{TYPO}")
    kustomization(repo, "prod", namespace="shop", nameSuffix="-x", resources=["../base"])
    [typo] = [each for each in repo.report()["diagnostics"] if each["code"] == "UnknownField"]
    assert (typo["file"], typo["source"], typo["object"]["name"]) == ("base/rules.yaml", "    tiemout: 5s", "a-x")
    assert "spec.http[0].tiemout, as prod builds it\n" in repo.run(".")[1]


JSON_PATCH = "- op: replace\n  path: /spec/http/0/route/0/destination/subset\n  value: v9\n"


@pytest.mark.parametrize(
    ("text", "entry", "file", "source"),
    [
        (yaml.safe_dump(to_subset("v9")), {"path": "patch.yaml"}, "patch.yaml", "subset: v9"),
        (JSON_PATCH, {"path": "patch.yaml", "target": {"kind": "VirtualService"}}, "patch.yaml", "value: v9"),
    ],
)
def test_a_patched_field_is_reported_in_the_patch(repo, text, entry, file, source):
    repo.write("prod/patch.yaml", text)
    kustomization(repo, "prod", resources=["../base"], patches=[entry])
    [finding] = repo.report()["diagnostics"]
    assert (finding["code"], finding["file"], finding["source"].strip()) == ("MissingSubset", f"prod/{file}", source)


def test_a_patched_field_of_a_reference_is_reported_in_the_patch(repo):
    repo.write("routes/all.yaml", *APPS, EDGE, on_edge("shop", rule("a")))
    kustomization(repo, "routes", resources=["all.yaml"])
    repo.write("prod/patch.yaml", "- op: replace\n  path: /spec/rules/0/backendRefs/0/port\n  value: 81\n")
    kustomization(
        repo, "prod", resources=["../routes"], patches=[{"path": "patch.yaml", "target": {"kind": "HTTPRoute"}}]
    )
    [finding] = repo.report("prod")["diagnostics"]
    assert (finding["code"], finding["file"], finding["line"]) == ("MissingPort", "prod/patch.yaml", 3)


def test_a_patch_inside_the_kustomization_has_its_line(repo):
    patch = "".join(f"    {line}\n" for line in JSON_PATCH.splitlines())
    text = f"resources: [../base]\npatches:\n- target: {{kind: VirtualService}}\n  patch: |\n{patch}"
    repo.write("prod/kustomization.yaml", text)
    [finding] = repo.report()["diagnostics"]
    assert (finding["file"], finding["line"]) == ("prod/kustomization.yaml", 7)


def test_a_bad_namespace_is_reported_in_the_kustomization(repo):
    repo.write("prod/kustomization.yaml", "resources: [../base]\nnamespace: My Shop\n")
    assert {(each["file"], each["line"]) for each in repo.report()["diagnostics"]} == {("prod/kustomization.yaml", 2)}


def test_overlays_are_checked_apart(repo, capsys):
    """Dev's subset must not hide that prod lacks it, and neither is a duplicate of the other."""
    repo.write("dev/patch.yaml", to_subset("v2"), destination_rule("a", "v1", "v2", namespace=None))
    repo.write("prod/patch.yaml", to_subset("v2"))
    for name in ("dev", "prod"):
        kustomization(repo, name, resources=["../base"], patches=[{"path": "patch.yaml"}])
    assert [each for each in found(repo) if each[0] != "NoPods"] == [("MissingSubset", "prod/patch.yaml", "prod")]
    main(["trace", "-f", ".", "--from", "a", "http://a:9080/"])
    assert "alternatives to other folders" in capsys.readouterr().err


def test_overlays_in_two_namespaces_do_not_compete_for_a_host(repo):
    repo.write("edge/gateway.yaml", gateway("front", server("shop.test"), namespace="edge"))
    public = virtual_service("a", route("a"), hosts=["shop.test"], gateways=["edge/front"], namespace=None)
    repo.write("base/rules.yaml", public)
    for name in ("dev", "prod"):
        kustomization(repo, name, namespace=name, resources=["../base"])
    assert found(repo) == []


def test_kustomizations_that_go_together_are_checked_together(repo):
    repo.write("other/rule.yaml", virtual_service("b", route("a", "v9"), hosts=["a"], gateways=["x"], namespace=None))
    repo.write("other/gateway.yaml", gateway("x", namespace=None))
    kustomization(repo, "other", resources=["rule.yaml", "gateway.yaml"])
    assert found(repo) == [("MissingSubset", "other/rule.yaml", "other")]


def test_a_mistake_in_a_base_is_told_once(repo):
    repo.write("base/rules.yaml", TYPO)
    for name in ("dev", "prod"):
        kustomization(repo, name, commonAnnotations={"stage": name}, resources=["../base"])
    assert found(repo) == [("UnknownField", "base/rules.yaml", "dev")]


def test_a_component_applies_where_it_is_used_and_is_quiet_where_it_is_not(repo):
    repo.write("part/patch.yaml", to_subset("v9"))
    kustomization(repo, "part", kind="Component", patches=[{"path": "patch.yaml"}])
    assert found(repo) == []
    kustomization(repo, "prod", resources=["../base"], components=["../part"])
    assert found(repo) == [("MissingSubset", "part/patch.yaml", "prod")]


def test_a_file_that_is_not_listed_is_counted_and_a_test_still_runs(repo):
    repo.write("base/old.yaml", TYPO)
    case = {"name": "a", "from": "a", "request": {"url": "http://a:9080/"}, "expect": {"subset": "v1"}}
    repo.write("base/test.yaml", manifest("meshctl.io/v1", "RoutingTest", "a", None, spec={"cases": [case]}))
    assert repo.report()["notes"] == ["passed over files that no kustomization lists (1): base/old.yaml"]
    assert main(["test", "."]) == 0


@pytest.mark.parametrize(
    ("name", "text", "line", "said"),
    [
        ("base/app.yaml", "kind: Service\nmetadata: {name: a\n", 3, "nothing in it is used"),
        ("base/kustomization.yaml", "resources:\n- rules.yaml\n- gone.yaml\n", 3, "there is no file 'gone.yaml'"),
        ("base/kustomization.yaml", "resources:\n- rules.yaml\n- ../prod\n", None, "builds on this kustomization"),
        ("base/kustomization.yaml", "resources: [rules.yaml\n", 2, "nothing in it is used"),
        ("base/kustomization.yaml", "resources: [rules.yaml]\nnamespce: a\n", None, 'unknown field "namespce'),
    ],
)
def test_what_cannot_be_built_is_one_error_and_no_follow_on_finding(repo, name, text, line, said):
    kustomization(repo, "prod", resources=["../base"])
    repo.write(name, text)
    [finding] = repo.report()["diagnostics"]
    assert (finding["severity"], said in finding["message"]) == ("error", True)
    assert line is None or (finding["file"], finding["line"]) == (name, line)


@pytest.mark.parametrize(
    "fields", ["literals: [a=hunter2, hunter3]", "literals: [a=hunter2], envs: [gone]", "literals: [a=hunter2"]
)
def test_an_error_in_a_kustomization_does_not_quote_a_secret(repo, fields):
    repo.write("prod/kustomization.yaml", f"secretGenerator:\n- {{name: a, {fields}}}\n")
    status, output, _ = repo.run(".")
    assert (status, "hunter" in output) == (1, False)


def test_without_either_program_the_files_are_read_as_written(repo, monkeypatch):
    repo.write(
        "base/rules.yaml",
        TYPO.replace("{host: a}", "{host: a.shop.svc.cluster.local}"),
    )
    kustomization(repo, "prod", namespace="shop", resources=["../base"])
    monkeypatch.setenv("PATH", "")
    assert [code for code, _, _ in found(repo)] == ["UnknownField"]
    assert "neither kustomize nor kubectl is installed" in repo.report()["notes"][0]


def test_a_patch_for_the_schema_of_a_crd_does_not_fail(repo):
    version = {"name": "v1", "schema": {"openAPIV3Schema": {"type": "object"}}}
    crd = manifest(
        "apiextensions.k8s.io/v1", "CustomResourceDefinition", "a.b.test", None, spec={"versions": [version]}
    )
    repo.write("prod/all.yaml", f"{yaml.safe_dump(crd)}---\n{TYPO}")
    patch = "[{op: remove, path: /spec/versions/0/schema/openAPIV3Schema/type}]"
    kustomization(repo, "prod", resources=["all.yaml"], patches=[{"patch": patch, "target": {"name": "a.b.test"}}])
    assert found(repo, "prod") == [("UnknownField", "prod/all.yaml", "prod")]


def test_the_files_are_left_as_they_are(repo):
    kustomization(
        repo, "prod", resources=["../base"], configMapGenerator=[{"name": "a", "files": ["../base/kustomization.yaml"]}]
    )
    before = {path: path.read_bytes() for path in Path().rglob("*.yaml")}
    assert found(repo) == []
    assert {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()} == before


@pytest.fixture
def remote():
    """A server on loopback that has one manifest. `asked` lists the requests."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            listener.asked.append(self.path)
            self.send_response(200)
            self.end_headers()
            self.wfile.write(yaml.safe_dump(service("b", namespace=None)).encode())

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as listener:
        listener.asked, listener.url = [], f"http://127.0.0.1:{listener.server_port}/org/b.yaml"
        threading.Thread(target=listener.serve_forever, args=(0.01,)).start()
        yield listener
        listener.shutdown()


TRANSFORMER = "{apiVersion: builtin, kind: PatchTransformer, metadata: {name: a}, path: 'URL'}"


@pytest.mark.parametrize(
    "fields",
    [
        "resources: ['URL']",
        "Resources: ['URL']",
        "bases: ['git::URL?ref=v1']",
        "components: ['URL']",
        "crds: ['URL']",
        "configurations: ['URL']",
        "openapi: {path: 'URL'}",
        "patches: [{path: 'URL'}]",
        "patchesStrategicMerge: ['URL']",
        "patchesJson6902: [{Path: 'URL', target: {kind: Service, name: a}}]",
        "replacements: [{path: 'URL'}]",
        "configMapGenerator: [{name: a, files: ['key=URL']}]",
        "secretGenerator: [{name: a, envs: ['URL']}]",
        "generators: ['URL']",
        "patchesStrategicMerge: ['URL#: b']",
        "transformers: [rewritten]",
        "transformers: [settings/patch.yaml]",
        "transformers: [settings]",
        f'transformers: ["{TRANSFORMER}"]',
        "helmCharts: [{name: a, repo: 'URL'}]",
    ],
)
def test_nothing_is_downloaded_unasked(repo, remote, fields):
    repo.write("inner/kustomization.yaml", fields.replace("URL", remote.url))
    repo.write("inner/settings/patch.yaml", TRANSFORMER.replace("URL", remote.url))
    kustomization(repo, "inner/settings", resources=["patch.yaml"])
    repo.write("inner/rewritten/patch.yaml", TRANSFORMER.replace("URL", "settings/patch.yaml"))
    edit = {"target": {"name": "a"}, "patch": f"[{{op: replace, path: /path, value: '{remote.url}'}}]"}
    kustomization(repo, "inner/rewritten", resources=["patch.yaml"], patches=[edit])
    kustomization(repo, "prod", resources=["../base", "../inner"])
    report = repo.report("prod")
    assert (remote.asked, report["diagnostics"], report["summary"]["objects"]) == ([], [], 4)
    assert report["notes"][0].startswith("built without") and report["notes"][0].endswith(": inner")


def test_the_rest_is_built_without_a_remote_base_and_the_flag_fetches_it(repo, remote):
    repo.write("prod/patch.yaml", service("b", namespace=None, sessionAffinity="None"))
    repo.write("prod/rule.yaml", virtual_service("b", route("b", port=1), namespace=None))
    resources = ["../base", remote.url, "rule.yaml"]
    kustomization(repo, "prod", namespace="shop", resources=resources, patches=[{"path": "patch.yaml"}])
    report = repo.report()
    assert (remote.asked, report["diagnostics"]) == ([], [])
    assert "not checked, because prod is built only in part: Service b" in report["notes"]
    assert found(repo, "--fetch-remote", ".") == [("MissingPort", "prod/rule.yaml", "prod")]
    assert remote.asked == ["/org/b.yaml"]


def test_a_plugin_is_not_run(repo):
    repo.write("prod/plugin.sh", "#!/bin/sh\ntouch ran\n")
    Path("prod/plugin.sh").chmod(0o755)
    plugin = manifest("example.com/v1", "Plugin", "a")
    plugin["metadata"]["annotations"] = {"config.kubernetes.io/function": "exec: {path: ./plugin.sh}"}
    repo.write("prod/plugin.yaml", plugin)
    kustomization(repo, "prod", resources=["../base"], generators=["plugin.yaml"])
    report = repo.report("--fetch-remote", ".")
    assert (report["diagnostics"], list(Path().rglob("ran"))) == ([], [])
    assert report["notes"][0] == "built without Helm charts and plugins, which meshctl never runs: prod"
