"""Templates, other tools' files and placeholders in a repository."""

import pytest

from tests.support.objects import (
    destination_rule,
    gateway,
    manifest,
    port,
    route,
    server,
    service,
    service_entry,
    to,
    virtual_service,
    workload,
)
from tests.unit.cli.tools.test_analyze import TYPO, repository  # noqa: F401

HEAD = "apiVersion: v1\nkind: Service\nmetadata:\n"
POD = workload("a", {"app": "a", "version": "v1"})


@pytest.fixture
def repo(repository):  # noqa: F811
    repository.write("a.yaml", service("a"))
    return repository


@pytest.mark.parametrize(
    ("name", "text", "reason"),
    [
        ("b.yaml", HEAD + "  name: {{ .Values.name }}\n", "templates"),
        ("b.yaml", "{{- if .Values.on }}\n" + HEAD + "  name: a\n{{- else }}\n  name: b\n{{- end }}\n", "templates"),
        ("b.yaml", HEAD + "  name: a\n{% if on %}\n  labels: {}\n{% endif %}\n", "templates"),
        ("b.yaml", HEAD + "  name: a\n  finalizers: [${ONE}]\n", "templates"),
        ("b.yaml", HEAD + "  name: {user}/a\n", "templates"),
        ("b.yaml.j2", HEAD, "templates"),
        ("b.yaml", "token: !env_var TOKEN\n", "files that are not YAML"),
        ("b.yaml", "kind: Recipe\nmetadata: {name: a}\n", "files that hold no"),
        ("b.yaml", "- k8s:\n    apiVersion: v1\n    kind: Secret\n    data: !vault a\n", "files that are not YAML"),
    ],
)
def test_it_is_passed_over_and_counted(repo, name, text, reason):
    repo.write(name, text)
    report = repo.report()
    [note] = report["notes"]
    assert report["diagnostics"] == []
    assert note.startswith(f"passed over {reason}") and note.endswith(f"(1): {name}")


@pytest.mark.parametrize(
    "text",
    [
        HEAD + "  name: a\n   labels: {}\n",
        HEAD + '  annotations:\n    summary: "{{ $labels.job }}"\n   name: "${NAME}"\n',
        HEAD + "  annotations:\n    page: |\n      {{ range . }}\n  name: [a\n",
        "kind: VirtualService\nmetadata: {name: a}\n",
        "apiVersion: apps/v1\nmetadata: {name: a}\n",
        '{\n  "apiVersion": "v1",\n  "kind": "Service"\n',
        "{apiVersion: v1, kind: Service\n",
    ],
)
def test_a_broken_manifest_is_still_an_error(repo, text):
    repo.write("b.yaml", text)
    assert [each["severity"] for each in repo.report()["diagnostics"]] == ["error"]


def test_a_template_that_is_named_is_an_error(repo):
    repo.write("b.yaml", HEAD + "  name: {{ .Values.name }}\n")
    [finding] = repo.report("b.yaml")["diagnostics"]
    assert "render the template" in finding["hint"]


def front(host, number=80):
    return gateway("front", server(host, number=number))


def public(host, **more):
    return virtual_service("web", route("a"), **{"hosts": [host], "gateways": ["front"], **more})


@pytest.mark.parametrize(
    "mark", ["${X}", "${X:=a}", "$(X)", "$DOMAIN", "{{ x }}", "<your domain>", "__DOMAIN__", "#{X}#"]
)
def test_a_placeholder_is_noted(repo, mark):
    assert repo.codes(front(f"*.{mark}"), public(f"web.{mark}")) == []
    assert f"these placeholders are taken as unknown values: {mark} in all.yaml" in repo.report()["notes"]


# With the first value the objects have a mistake, so each case shows that the placeholder is what keeps them quiet.
@pytest.mark.parametrize(
    ("wrong", "objects"),
    [
        ("other.test", lambda x: [front(f"*.{x}"), public("web.shop.test")]),
        ("other.test", lambda x: [front("*.shop.test"), public(f"web.{x}")]),
        ("eighty", lambda x: [front("*", x), public("web.shop.test")]),
        ("back", lambda x: [gateway(x), public("web.shop.test")]),
        ("back", lambda x: [gateway("front"), public("web.shop.test", gateways=[x])]),
        ("b", lambda x: [virtual_service("a", route(x))]),
        ("c", lambda x: [service(x), virtual_service("a", route("b"))]),
        ("v2", lambda x: [destination_rule("a", x), virtual_service("a", route("a", "v1"))]),
        ("b", lambda x: [destination_rule("a", "v1", host=x), virtual_service("a", route("a", "v1"))]),
        (81, lambda x: [service("b", ports=[port("http", x)]), virtual_service("b", route("b", port=80))]),
        ("all", lambda x: [virtual_service("a", {"route": [to("a", weight=x), to("a", weight=0)]})]),
        ("soon", lambda x: [virtual_service("a", route("a", timeout=x))]),
        ("v2", lambda x: [workload("a", {"app": "a", "version": x}), destination_rule("a", "v1")]),
        ("org", lambda x: [service_entry("e", f"api.{x}", resolution="DNS"), virtual_service("a", route("api.test"))]),
        ("No Name", lambda x: [virtual_service("a", route("a"), namespace=x)]),
        ("a b", lambda x: [manifest("v1", "ConfigMap", "meshctl", "istio-system", data={"mesh": f"trustDomain: {x}"})]),
    ],
)
def test_a_placeholder_causes_no_follow_on_finding(repo, wrong, objects):
    assert repo.codes(*objects(wrong))
    assert repo.codes(*objects("${X}")) == []


def test_mistakes_beside_a_placeholder_are_found(repo):
    rule = virtual_service("web", route("a", "v9"), route("b"), hosts=["web.${D}"], gateways=["front", "fornt"])
    codes = repo.codes(front("*.${D}"), rule, destination_rule("a", "v1"), POD)
    assert {"MissingSubset", "MissingGateway"} <= set(codes)
    repo.write("all.yaml", TYPO.replace("name: a", "name: 'a-${STAGE}', namespace: book"))
    [finding] = repo.report()["diagnostics"]
    assert (finding["code"], finding["object"]["name"], finding["line"]) == ("UnknownField", "a-${STAGE}", 8)


def test_what_only_looks_like_a_placeholder_is_not_noted(repo):
    pod = workload("a", {"app": "a"})
    pod["spec"]["template"]["spec"]["containers"][0]["args"] = ["$(POD_IP)"]
    page = {"directResponse": {"status": 200, "body": {"string": "<html><b>Hi</b></html>"}}}
    rules = virtual_service("a", route("a", match=[{"uri": {"regex": "/(?P<id>.*)$"}}]), page)
    repo.write("all.yaml", pod, rules, manifest("v1", "Secret", "a", stringData={"password": "pa$SWORD"}))
    assert repo.report()["notes"] == []
