"""`meshctl analyze` on files."""

import io
import json
import os
import pty
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from meshctl.cli import main
from tests.support import ROOT
from tests.support.objects import (
    destination_rule,
    gateway,
    istio,
    manifest,
    port,
    route,
    secret,
    server,
    service,
    virtual_service,
    workload,
)

TYPO = """\
apiVersion: networking.istio.io/v1
kind: VirtualService
metadata: {name: a}
spec:
  hosts: [a]
  http:
  - route: [{destination: {host: a}}]
    tiemout: 5s
"""
HTTPS = gateway("front", server("*", number=443, protocol="HTTPS", tls={"mode": "SIMPLE", "credentialName": "cert"}))


EDGE = workload("edge", {"istio": "ingressgateway", "meshctl.io/proxy": "gateway"}, namespace="istio-system")


def settings(text):
    return manifest("v1", "ConfigMap", "meshctl", "istio-system", data={"mesh": text})


class Repository:
    def __init__(self, capsys):
        self._capsys = capsys

    def write(self, name, *content):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(content[0] if isinstance(content[0], str) else yaml.safe_dump_all(content))

    def run(self, *arguments):
        return main(["analyze", *map(str, arguments)]), *self._capsys.readouterr()

    def report(self, *arguments):
        return json.loads(self.run("-o", "json", *arguments or ".")[1])

    def codes(self, *manifests, flags=()):
        if manifests:
            self.write("all.yaml", *manifests)
        return [each["code"] for each in self.report(".", *flags)["diagnostics"]]


@pytest.fixture
def repository(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    return Repository(capsys)


def test_paths_may_be_given_with_the_flag_that_other_commands_take(repository):
    repository.write("a.yaml", service("a", namespace="default"))
    repository.write("b.yaml", TYPO)
    assert repository.run("-f", "a.yaml", "b.yaml")[1].endswith("1 warning in 2 objects.\n")


def test_a_finding_is_printed_as_a_compiler_would(repository):
    repository.write("rules/a.yaml", service("a", namespace="default"))
    repository.write("rules/b.yaml", TYPO)
    assert repository.run("rules") == (
        1,
        "rules/b.yaml:8: warning[UnknownField]: there is no such field; it is ignored\n"
        "  in VirtualService default/a, spec.http[0].tiemout\n"
        "     8 |     tiemout: 5s\n"
        "  hint: did you mean timeout?\n"
        "\n"
        "1 warning in 2 objects.\n",
        "",
    )


def test_the_json_has_the_shape_that_the_docs_show(repository):
    repository.write("rules/a.yaml", service("a", namespace="default"))
    repository.write("rules/b.yaml", TYPO)
    documented = (ROOT / "docs/reference/analyze.md").read_text().partition("```json")[2].partition("```")[0]
    assert repository.report("rules") == json.loads(documented)


@pytest.mark.parametrize(
    ("field", "level", "status"),
    [("tiemout", "warning", 1), ("tiemout", "error", 0), ("timeout: 5 #", "error", 1), ("timeout: 5 #", "never", 0)],
)
def test_the_exit_code_follows_the_worst_finding(repository, field, level, status):
    repository.write("a.yaml", TYPO.replace("tiemout", field))
    assert repository.run("a.yaml", "--fail-on", level)[0] == status


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["nowhere.yaml"], "cannot read nowhere.yaml: No such file"),
        ([""], "cannot read '': No such file"),
        (["."], "there are no Kubernetes objects in ."),
        ([".", "--context", "prod"], "add --live"),
        (["--complete"], "for files alone"),
        (["--kubeconfig", "nowhere"], "no kubeconfig at nowhere"),
    ],
)
def test_input_that_cannot_be_read_is_not_a_pass(repository, arguments, message):
    status, out, error = repository.run(*arguments)
    assert (status, out) == (2, "")
    assert message in error


def test_standard_input_and_pipes_are_read(repository, monkeypatch):
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(TYPO.replace("\n", "\r\n").encode("utf-16"))))
    [found] = repository.report("-")["diagnostics"]
    assert (found["file"], found["line"], found["source"]) == ("<stdin>", 8, "    tiemout: 5s")
    reader, writer = os.pipe()
    with os.fdopen(reader), os.fdopen(writer, "w") as pipe:
        pipe.write(TYPO)
        pipe.close()
        assert repository.report(f"/dev/fd/{reader}")["summary"]["warning"] == 1


def test_objects_without_a_namespace_are_in_the_one_given(repository):
    repository.write("a.yaml", service("a", namespace=None), virtual_service("a", route("a", port=1)))
    assert repository.codes() == []
    assert repository.codes(flags=["-n", "book"]) == ["MissingPort"]


def test_users_text_cannot_drive_the_terminal(repository):
    repository.write("\x1b[2J.yaml", TYPO.replace("tiemout: 5s", '"\\e]0;x\\a\\n": \u202e5s'))
    _, out, _ = repository.run(".")
    assert "\\x1b[2J.yaml:8" in out
    assert out.replace("\n", "").isprintable()


@pytest.mark.parametrize(("no_color", "is_coloured"), [("", True), ("1", False)])
def test_a_terminal_gets_colour_unless_it_declines(repository, monkeypatch, no_color, is_coloured):
    repository.write("a.yaml", TYPO)
    monkeypatch.setenv("NO_COLOR", no_color)
    monkeypatch.setenv("TERM", "xterm")
    screen, terminal = pty.openpty()
    with os.fdopen(screen, "rb", 0) as shown, os.fdopen(terminal, "w") as stream, monkeypatch.context() as patch:
        patch.setattr("sys.stdout", stream)
        main(["analyze", "a.yaml"])
        print(flush=True)  # So that there is a line to read, whatever happened.
        assert (b"\x1b[" in shown.readline()) == is_coloured


@pytest.mark.parametrize(
    "text",
    [
        "apiVersion: v1\nkind: Secret\nmetadata: {name: a}\nstringData:\n  password: hunter2: x\n",
        "apiVersion: v1\nkind: Secret\nmetadata: {name: a}\nstringData:\n  password: !hunter2\n",
        "apiVersion: v1\nkind: Secret\nmetadata: {name: a}\nstringData:\n  password: *hunter2\n",
        "{apiVersion: v1, kind: Secret, metadata: {nam: a}, stringData: {password: hunter2}}",
        "{apiVersion: v1, knd: Secret, metadata: {name: a}, stringData: {password: hunter2}}",
        json.dumps({"kind": "List", "items": [secret("a", {"password": "hunter2"}), yaml.safe_load(TYPO)]}),
    ],
)
@pytest.mark.parametrize("output", ["text", "json"])
def test_a_secret_is_never_quoted(repository, text, output):
    repository.write("a.yaml", text)
    status, out, error = repository.run("a.yaml", "-o", output)
    assert status == 1
    assert "hunter2" not in out + error


def test_a_file_that_is_not_yaml_is_one_finding_and_hides_no_other(repository):
    repository.write("b.yaml", "kind: Service\nmetadata: {name: backend\n")
    repository.write("a.yaml", service("a"), virtual_service("a", route("backend", match=[{"port": 9080}])))
    assert repository.codes() == ["InvalidFile"]
    assert repository.codes(virtual_service("b", route("gone"), hosts=["b.test"], gateways=["x/y"])) == [
        "MissingHost",
        "InvalidFile",
    ]


def test_what_else_a_repository_holds_is_passed_over(repository):
    repository.write("base/app.yaml", service("a", ports=[port("tcp", 5432)]), workload("a", {"app": "a"}))
    repository.write("base/more.yaml", manifest("v1", "ConfigMap", "a"), manifest("policy/v1", "Budget", "a"))
    repository.write("base/kustomization.yaml", {"resources": ["app.yaml", "more.yaml"]})
    repository.write("prod/kustomization.yaml", {"resources": ["../base"], "patches": [{"path": "./port.yaml"}]})
    repository.write("prod/port.yaml", service("a", ports=[{"port": 5432, "name": "tcp-db"}]))
    repository.write("prod/replicas.yaml", [{"op": "replace", "path": "/spec/replicas", "value": 2}])
    repository.write("chart/Chart.yaml", {"apiVersion": "v2", "name": "a"})
    repository.write("chart/values.yaml", {"replicas": 2})
    repository.write("chart/templates/a.yaml", "apiVersion: v1\nkind: Service\nmetadata:\n  name: {{ .Name }}\n")
    repository.write("tsconfig.json", "// A comment.\n{a: [}")
    report = repository.report()
    assert report["diagnostics"] == []
    assert report["notes"] == [
        "passed over templates, which must be rendered first (1): chart/templates/a.yaml",
        "passed over files that are not YAML and look like no manifest (1): tsconfig.json",
        "passed over files that hold no Kubernetes object (3): chart/Chart.yaml, chart/values.yaml, prod/replicas.yaml",
    ]


def test_an_object_that_has_lost_its_kind_is_not_passed_over(repository):
    repository.write("a.yaml", TYPO.replace("kind:", "knd:"))
    assert repository.codes() == ["InvalidField"]


@pytest.mark.parametrize(
    ("written", "slip", "hint"),
    [
        ("  hosts", "\thosts", "not tabs"),
        ("VirtualService", "VIRTUALSERVICE", "did you mean VirtualService?"),
        ("networking.istio.io/v1\nkind: VirtualService", "v1\nkind: Configmap", "did you mean ConfigMap?"),
        ("name: a", "name: My_Rules", "lower-case"),
    ],
)
def test_a_slip_of_the_hand_gets_a_hint(repository, written, slip, hint):
    repository.write("a.yaml", TYPO.replace("tiemout", "timeout").replace(written, slip))
    [found] = repository.report()["diagnostics"]
    assert hint in found["hint"]


def test_a_pod_template_stands_for_its_pods(repository):
    rules = service("a"), destination_rule("a", "v1"), virtual_service("a", route("a", "v1"))
    assert repository.codes(*rules) == []
    assert repository.codes(*rules, workload("a", {"app": "a", "version": "v1"})) == []
    assert repository.codes(*rules, workload("a", {"app": "a", "version": "v2"})) == ["NoPods"]


def test_a_pod_has_a_sidecar_unless_it_opts_out(repository):
    rules = service("a"), destination_rule("a", trafficPolicy={"tls": {"mode": "ISTIO_MUTUAL"}})
    assert repository.codes(*rules, workload("a", {"app": "a"})) == []
    assert repository.codes(*rules, workload("a", {"app": "a", "sidecar.istio.io/inject": "false"})) == ["TlsMismatch"]


def test_a_host_outside_the_cluster_is_missing_only_from_files_that_hold_service_entries(repository):
    rules = service("a"), virtual_service("a", route("api.test"))
    other = istio("ServiceEntry", "b", hosts=["b.test"], ports=[{"name": "http", "number": 80}])
    assert repository.codes(*rules) == []
    assert repository.codes(*rules, other) == ["MissingHost"]


def test_two_definitions_conflict_unless_they_are_the_same(repository):
    repository.write("a.yaml", TYPO)
    repository.write("b.yaml", TYPO)
    assert repository.codes() == ["UnknownField"]
    repository.write("b.yaml", TYPO.replace("tiemout", "timeout"))
    earlier, later = repository.report()["diagnostics"]
    assert (earlier["file"], earlier["code"]) == ("a.yaml", "UnknownField")
    assert (later["file"], later["message"]) == ("b.yaml", "this replaces the definition at a.yaml:1")


def test_a_mistake_in_a_pod_template_is_reported_in_its_workload(repository):
    repository.write("a.yaml", workload("a", {"version": 1}, "StatefulSet", replicas=3))
    [found] = repository.report()["diagnostics"]
    assert (found["object"]["kind"], found["field"]) == ("StatefulSet", "spec.template.metadata.labels.version")
    assert found["source"].strip() == "version: 1"


def test_rules_alone_are_not_blamed_for_what_is_elsewhere(repository):
    rules = virtual_service("a", route("a", "v1"), gateways=["mesh", "edge/front"]), destination_rule("a", "v1"), HTTPS
    assert repository.codes(*rules) == []
    assert "not checked, because the files hold no Service in book: Service a" in repository.report()["notes"]
    assert {"MissingHost", "MissingGateway"} <= set(repository.codes(flags=["--complete"]))


def test_a_namespace_whose_services_are_in_the_files_is_checked(repository):
    assert repository.codes(service("a"), virtual_service("a", route("b"))) == ["MissingHost"]
    assert repository.codes(service("a"), virtual_service("a", route("a", "v1"))) == ["MissingSubset"]
    assert repository.codes(service("a"), virtual_service("a", route("a"), gateways=["x"])) == ["MissingGateway"]
    assert repository.codes(service("a"), virtual_service("a", route("b.other.svc.cluster.local"))) == []


def test_what_an_operator_creates_is_not_missing(repository):
    database = manifest("postgresql.cnpg.io/v1", "Cluster", "db")
    assert repository.codes(service("a"), database, destination_rule("db-rw")) == []
    assert repository.codes(service("a"), database, destination_rule("dbs")) == ["MissingHost"]
    certificate = manifest("cert-manager.io/v1", "Certificate", "site", "istio-system", spec={"secretName": "cert"})
    assert repository.codes(EDGE, HTTPS, secret("other", {}), certificate) == []


def test_a_secret_is_missing_only_from_files_that_hold_secrets(repository):
    assert repository.codes(EDGE, HTTPS) == []
    assert repository.codes(EDGE, HTTPS, secret("other", {})) == ["MissingSecret"]
    assert repository.codes(EDGE, HTTPS, secret("cert", {})) == ["MissingSecret"]


def test_an_encrypted_secret_is_taken_to_be_right(repository):
    encrypted = manifest("v1", "Secret", "cert", "istio-system", data={"tls.crt": "ENC[...]"}, sops={"mac": "ENC[...]"})
    assert repository.codes(EDGE, HTTPS, secret("other", {}), encrypted) == []


def test_the_api_servers_service_is_in_no_repository(repository):
    assert (
        repository.codes(service("a", namespace="default"), destination_rule("kubernetes", namespace="default")) == []
    )


def test_a_selector_for_the_whole_mesh_finds_pods_that_have_no_service(repository):
    edge = workload("edge", {"istio": "ingressgateway"}, namespace="istio-system")
    assert repository.codes(edge, gateway("front")) == []
    assert repository.codes(edge, gateway("front", selector={"istio": "other"})) == ["NoPods"]


def test_a_broken_host_is_one_finding(repository):
    assert repository.codes(service("a"), virtual_service("a", route("a"), hosts=["http://a"])) == ["InvalidField"]


def test_a_namespace_is_left_out_only_if_its_labels_are_known_and_never_silently(repository):
    selectors, wrong = settings("discoverySelectors: [{matchLabels: {mesh: a}}]"), destination_rule("a", tpyo=1)
    assert repository.codes(selectors, wrong) == ["UnknownField"]
    assert repository.codes(flags=["--complete"]) == []
    assert repository.codes(selectors, wrong, manifest("v1", "Namespace", "book", None)) == []
    assert repository.report()["notes"] == ["not checked, because discoverySelectors leave out book: DestinationRule a"]
    rules = selectors, service("b", namespace="other"), destination_rule("b", host="b.other.svc.cluster.local")
    assert repository.codes(*rules) == []
    repository.write("other.yaml", manifest("v1", "Namespace", "other", None))
    [found] = repository.report()["diagnostics"]
    assert (found["code"], found["hint"]) == ("MissingHost", "see whether discoverySelectors leave out other")


def test_another_cluster_domain_is_a_mistake_only_if_the_settings_say_so(repository):
    rules = (
        service("a"),
        destination_rule("a", "v1", host="a.book.svc.corp.test"),
        virtual_service("a", route("a", "v1")),
    )
    assert repository.codes(*rules) == []
    assert repository.codes(*rules, settings("clusterDomain: corp.test")) == []
    assert repository.codes(*rules, settings("")) == ["MissingHost", "MissingSubset"]
    repository.write("all.yaml", service("a"), destination_rule("a", host="a.book.svc.cluster.locl"))
    assert [each["hint"] for each in repository.report()["diagnostics"]] == ["write a.book.svc.cluster.local"]


@pytest.mark.parametrize(
    ("line", "code", "hint"),
    [
        ("outboundTrafficPolicy: {mode: OPEN}", "InvalidField", "use one of"),
        ("trustDomian: a", "InvalidField", "did you mean trustDomain?"),
        ("accessLogFlie: a", "UnknownField", "did you mean accessLogFile?"),
        ("inboundTrafficPolicy: {}", "UnsupportedField", "the settings are"),
        ("a: [", "InvalidField", ""),
    ],
)
def test_a_mistake_in_the_settings_is_shown_on_its_own_line(repository, line, code, hint):
    head = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: meshctl, namespace: istio-system}\n"
    repository.write("a.yaml", f"{head}data:\n  mesh: |\n\n    enableTracing: true\n    {line}\n")
    [found] = repository.report()["diagnostics"]
    assert (found["code"], found["line"], found["source"].strip()) == (code, 8, line)
    assert found["hint"].startswith(hint)


def test_the_projects_own_examples_are_clean(repository):
    shop, demo = ROOT / "examples/bookshop", ROOT / "meshctl/demo/files"
    base = [shop / name for name in ("application.yaml", "gateway.yaml", "subsets.yaml")]
    inputs = [[*base, each] for each in shop.iterdir()]
    inputs += [[demo / "workloads.yaml", demo / "rules", each] for each in (demo / "examples").iterdir()]
    for paths in (*inputs, [ROOT / "manifests"]):
        found = repository.report(*paths)["diagnostics"]
        assert [each for each in found if "replaces the definition" not in each["message"]] == [], paths


def test_files_are_analyzed_without_the_slow_imports():
    program = "import sys; from meshctl.cli import main; main(sys.argv[1:]); print(*sys.modules, file=sys.stderr)"
    argv = [sys.executable, "-c", program, "analyze", "meshctl/demo/files/rules"]
    done = subprocess.run(argv, cwd=ROOT, capture_output=True, text=True, check=True)
    assert "No problems" in done.stdout
    assert {"kubernetes", "grpc", "aiohttp", "envoy_data_plane"}.isdisjoint(done.stderr.split())
