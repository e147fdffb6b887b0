"""KIND/NAME as kubectl spells it, in files and in the demo."""

import json

import pytest
import yaml

from meshctl.addresses import HostPort
from meshctl.client import demo
from tests.support.inspection import meshctl
from tests.support.objects import manifest, service


def workload(api_version, kind, name, app):
    spec = {"template": {"metadata": {"labels": {"app": app}}, "spec": {"containers": [{"name": "a", "image": "a"}]}}}
    return manifest(api_version, kind, name, spec={"jobTemplate": {"spec": spec}} if kind == "CronJob" else spec)


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    objects = [
        workload("apps/v1", "Deployment", "web", "front"),
        workload("apps/v1", "StatefulSet", "db", "store"),
        workload("apps/v1", "DaemonSet", "logs", "logs"),
        workload("batch/v1", "CronJob", "report", "report"),
        service("store"),
        service("manual", selector=None),
        manifest("v1", "Node", "a", None, status={"addresses": [{"type": "InternalIP", "address": "10.0.0.1"}]}),
    ]
    (path := tmp_path_factory.mktemp("spellings") / "all.yaml").write_text(yaml.safe_dump_all(objects))
    return "-f", path


@pytest.mark.parametrize(
    ("text", "pod"),
    [
        ("Deployments.v1.apps/web", "web"),
        ("sts/db", "db-0"),
        ("statefulset.apps/db.book", "db-0"),
        ("ds/logs", "logs"),
        ("cj/report", "report"),
        ("svc/store", "db-0"),
        ("services/store.book", "db-0"),
    ],
)
def test_every_command_takes_it(files, text, pod):
    assert f"from {pod}.book" in meshctl("trace", "http://store:9080/", "--from", text, *files).out
    assert f"~{pod}.book~" in meshctl("render", "--proxy", text, *files).out
    assert meshctl("describe", "pod", text, *files).out.startswith(f"Pod {pod}.book")
    assert f"{pod}.book" in meshctl("describe", "service", "store", "--from", text, *files).out.splitlines()[0]


def test_a_node(files):
    assert "from node/a" in meshctl("trace", "http://store.book:9080/", "--from", "no/a", *files).out


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("ds/db", "no running pod of daemonset db"),
        ("sts/db.other", "no running pod of statefulset db.other"),
        ("svc/manual", "no running pod of service manual"),
        ("svc/db", "no running pod of service db"),
        ("secret/db", "where KIND is pod, deploy, sts"),
    ],
)
def test_the_kind_counts(files, text, message):
    assert message in meshctl("render", "--proxy", text, *files).err


@pytest.mark.parametrize(
    ("words", "same"),
    [
        ("sts/db", "pod db-0"),
        ("-n book statefulsets db", "pod db-0"),
        ("deploy --namespace book web", "pod web"),
        ("-nbook po/db-0", "pod db-0"),
        ("--from ds/logs svc/store", "service store --from logs"),
    ],
)
def test_describe_takes_kubectls_forms(files, words, same):
    given, expected = (meshctl("describe", *each.split(), "-o", "json", *files) for each in (words, same))
    assert json.loads(given.out) == json.loads(expected.out)


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("pc cluster r", ["reviews-v1"]),
        ("pc cluster svc/", ["svc/reviews"]),
        ("trace --from deploy/r", ["deploy/reviews-v1"]),
        ("describe services/", ["services/reviews"]),
    ],
)
def test_the_demos_names_are_completed(monkeypatch, line, expected):
    address = HostPort("127.0.0.1", 1)
    pods = (demo.DemoPod("reviews-v1", "book", "reviews-v1", address, ["reviews"]),)
    monkeypatch.setattr(demo, "running_demo", lambda: demo.RunningDemo(address, pods))
    lines = meshctl("__complete", f"meshctl {line}").out.splitlines()[1:]
    assert [each.partition("\t")[0] for each in lines] == expected
