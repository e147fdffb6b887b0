"""Choosing and reaching a proxy. A scripted server on loopback gives the answers that a real one rarely does."""

import http.server
import json
import os
import socket
import threading
from urllib.parse import urlsplit

import pytest

from meshctl import kube
from meshctl.addresses import HostPort
from meshctl.arguments import PodArgument
from meshctl.cli import main
from meshctl.client.demo import DemoPod, RunningDemo
from meshctl.errors import CommandError
from meshctl.inspect import admin

BOOTSTRAP = {"@type": "type.googleapis.com/envoy.admin.v3.BootstrapConfigDump", "bootstrap": {"node": {"id": "here"}}}
PODS = "/api/v1/namespaces/book/pods"
SILENCE = object()


class Scripted(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        answer = self.server.answers.get(urlsplit(self.path).path, (404, {"kind": "Status", "reason": "NotFound"}))
        if answer is SILENCE:
            self.server.finished.wait()
        elif isinstance(answer, bytes):
            self.wfile.write(answer)
        else:
            body = json.dumps(answer[1]).encode()
            self.wfile.write(b"HTTP/1.0 %d X\r\nContent-Length: %d\r\n\r\n%s" % (answer[0], len(body), body))


@pytest.fixture
def server():
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Scripted) as server:
        server.answers, server.finished = {"/config_dump": (200, {"configs": [BOOTSTRAP]})}, threading.Event()
        server.address = HostPort(*server.server_address)
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.finished.set()
        server.shutdown()


@pytest.fixture
def closed_port():
    with socket.socket() as bound:
        bound.bind(("127.0.0.1", 0))
        yield HostPort(*bound.getsockname())


@pytest.fixture(autouse=True)
def surroundings(monkeypatch, tmp_path, closed_port):
    """No kubeconfig, no demo, and HTTP proxy settings that fail whoever follows them."""
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "kubeconfig"))
    monkeypatch.setattr(admin, "running_demo", lambda: None)
    for name in ("http_proxy", "https_proxy"):
        monkeypatch.setenv(name, f"http://{closed_port}")
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)


def write_kubeconfig(path, address, context="test", namespace="book", user=None):
    config = {
        "current-context": context,
        "contexts": [{"name": context, "context": {"cluster": "c", "user": "u", "namespace": namespace}}],
        "clusters": [{"name": "c", "cluster": {"server": f"http://{address}"}}],
        "users": [{"name": "u", "user": user or {"token": "t"}}],
    }
    path.write_text(json.dumps(config))


@pytest.fixture
def api(server, tmp_path):
    write_kubeconfig(tmp_path / "kubeconfig", server.address)
    return server.answers


@pytest.fixture
def failure(capsys):
    def run(command):
        assert main(["pc", *command.split()]) == 1
        printed = capsys.readouterr()
        assert (printed.out, printed.err.count("\n")) == ("", 1)
        assert "unexpected" not in printed.err
        return printed.err

    return run


def pod(name, phase="Running", deployment="reviews", ready=True, **metadata):
    owner = {"kind": "ReplicaSet", "name": f"{deployment}-abc"}
    metadata |= {"name": name, "namespace": "book", "labels": {"pod-template-hash": "abc"}, "ownerReferences": [owner]}
    conditions = [{"type": "Ready", "status": str(ready)}]
    return {"kind": "Pod", "metadata": metadata, "status": {"phase": phase, "conditions": conditions}}


@pytest.mark.parametrize(
    ("text", "flag", "target"),
    [
        ("a", None, ("pod", "a", None)),
        ("pod/a.book", None, ("pod", "a", "book")),
        ("a.book", "book", ("pod", "a", "book")),
        ("a.b.book", None, ("pod", "a.b", "book")),
        ("a.b", "book", ("pod", "a.b", "book")),
        ("deploy/a", "book", ("deployment", "a", "book")),
        ("deployment.apps/a.book", None, ("deployment", "a", "book")),
    ],
)
def test_targets(text, flag, target):
    assert PodArgument.parse(text, flag) == target


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("cluster", "name a pod"),
        ("cluster a -f x", "only one of POD and --file"),
        ("cluster -f x --admin 127.0.0.1:1", "only one of --admin and --file"),
        ("-n book cluster -f x", "--namespace applies to a pod, not to --file"),
        ("cluster -f x --proxy-admin-port 1", "--proxy-admin-port applies to a pod"),
        ("route a --port 80", "--port does not apply to route, which takes --name"),
        ("--fqdn x bootstrap a", "--fqdn does not apply to bootstrap"),
        ("all a -o json --port 80", "prints the whole dump"),
        ("cluster secret/a", "is not POD"),
        ("cluster a?b", "is not POD"),
        ("cluster a -n ../b", "is not the name of a namespace"),
        ("cluster -f /", "cannot read /: Is a directory"),
        ("cluster a", "no kubeconfig at"),
    ],
)
def test_usage(failure, command, message):
    assert message in failure(command)


def test_admin_ignores_http_proxies(server, capsys):
    assert main(["pc", "bootstrap", "--admin", str(server.address)]) == 0
    assert json.loads(capsys.readouterr().out) == {"bootstrap": {"node": {"id": "here"}}}


@pytest.mark.parametrize(
    ("answer", "message"),
    [
        ((404, {}), "answered 404"),
        ((200, {"hello": 1}), "is not an Envoy dump"),
        (b"SSH-2.0\r\n", "does not speak HTTP"),
        (b"", "closed the connection"),
        (b"HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\n{", "closed the connection"),
        (SILENCE, "did not answer within"),
    ],
)
def test_an_admin_address_that_is_not_envoy(server, failure, monkeypatch, answer, message):
    if answer is SILENCE:
        monkeypatch.setattr(admin, "TIMEOUT_SECONDS", 0.2)
    server.answers["/config_dump"] = answer
    assert message in failure(f"cluster --admin {server.address}")


def test_unreachable_servers(failure, closed_port, tmp_path):
    assert f"cannot reach {closed_port}: Connection refused" in failure(f"cluster --admin {closed_port}")
    write_kubeconfig(tmp_path / "kubeconfig", closed_port)
    assert f"API server at http://{closed_port}: Connection refused" in failure("cluster a")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "no kubeconfig at"),
        ("a: [", "cannot use kubeconfig"),
        ("- a", "is not a kubeconfig"),
        ("kind: Config", "has no current context"),
        ("{current-context: a, contexts: [{name: a, context: {cluster: b}}]}", "cannot use kubeconfig"),
    ],
)
def test_broken_kubeconfigs(failure, tmp_path, content, message):
    (tmp_path / "kubeconfig").write_text(content)
    assert message in failure("cluster a")


def test_an_error_does_not_quote_credentials(failure, server, tmp_path):
    file = tmp_path / "kubeconfig"
    write_kubeconfig(file, server.address)
    file.write_text(json.dumps(json.loads(file.read_text()) | {"users": [{"name": "u", "token": "s3cret"}]}))
    message = failure("cluster a")
    assert "Expected key user" in message
    assert "s3cret" not in message


def test_a_failing_credential_plugin(failure, server, tmp_path):
    plugin = {
        "apiVersion": "client.authentication.k8s.io/v1",
        "command": "sh",
        "args": ["-c", "echo log in >&2; false"],
    }
    write_kubeconfig(tmp_path / "kubeconfig", server.address, user={"exec": plugin})
    assert "credential plugin failed: exec: process returned 1. log in" in failure("cluster a")


def test_contexts_and_namespaces(failure, server, tmp_path, monkeypatch):
    for name in ("first", "second"):
        write_kubeconfig(tmp_path / name, server.address, context=name, namespace=f"of-{name}")
    monkeypatch.setenv("KUBECONFIG", os.pathsep.join(str(tmp_path / name) for name in ("absent", "first", "second")))
    assert "no pod a in namespace of-first" in failure("cluster a")
    assert "no pod a in namespace of-second" in failure("--context second cluster a")
    assert "no pod a in namespace of-second" in failure(f"cluster a --kubeconfig {tmp_path / 'second'}")
    assert "no deployment a in namespace x" in failure("-n x cluster deploy/a")
    assert "no pod a in namespace y" in failure("-n x cluster -n y a")
    assert "no context 'third'; its contexts are: first, second" in failure("cluster a --context third")


@pytest.mark.parametrize(
    ("path", "answer", "message"),
    [
        ("", (200, pod("a", "Succeeded")), "pod a.book is not running: it is Succeeded"),
        ("", (401, {}), "does not accept the kubeconfig's credentials"),
        ("", (403, {"message": "pods is forbidden"}), "cannot read pod a in namespace book: pods is forbidden"),
        ("", (200, "hello"), "is not a Kubernetes API server"),
        ("", SILENCE, "did not answer within"),
        ("/portforward", (403, {"message": "forbidden"}), "cannot forward to pod a.book: forbidden"),
        ("/portforward", b"", "cannot reach the Kubernetes API server"),
        ("/portforward", SILENCE, "did not answer within"),
    ],
)
def test_what_the_api_server_may_answer(api, failure, monkeypatch, path, answer, message):
    if answer is SILENCE:
        monkeypatch.setattr(kube, "TIMEOUT_SECONDS", 0.2)
    api[f"{PODS}/a"] = (200, pod("a"))
    api[f"{PODS}/a{path}"] = answer
    assert message in failure("cluster a")


def test_a_deployment_is_represented_by_its_best_pod(api):
    deployment = {"kind": "Deployment", "spec": {"selector": {"matchLabels": {"app": "reviews"}}}}
    api["/apis/apps/v1/namespaces/book/deployments/reviews"] = (200, deployment)
    pods = [pod("a", deployment="reviews-v2")]
    api[PODS] = (200, {"kind": "PodList", "items": pods})
    cluster = kube.KubeCluster(None, None)
    with pytest.raises(CommandError, match="has no pods"):
        cluster.running_pod_of("deployment", "reviews", "book")
    pods.append(pod("b", "Pending"))
    with pytest.raises(CommandError, match="has no running pod: b is Pending"):
        cluster.running_pod_of("deployment", "reviews", "book")
    for better in (pod("c", deletionTimestamp="now"), pod("d", ready=False), pod("e")):
        pods.append(better)
        assert cluster.running_pod_of("deployment", "reviews", "book").name == better["metadata"]["name"]


@pytest.fixture
def demo(server, monkeypatch):
    running = RunningDemo(server.address, (DemoPod("reviews-v1-0", "book", "reviews-v1", server.address),))
    monkeypatch.setattr(admin, "running_demo", lambda: running)


@pytest.mark.parametrize("target", ["reviews-v1-0", "reviews-v1-0.book", "deploy/reviews-v1 -n book"])
def test_a_demo_pod(demo, capsys, target):
    assert main(["pc", "bootstrap", *target.split()]) == 0
    printed = capsys.readouterr()
    assert ("here" in printed.out, printed.err) == (True, "")


def test_a_pod_that_the_demo_lacks(demo, failure):
    assert "its pods are reviews-v1-0.book" in failure("cluster reviews-v1-0.shop")
    assert "does not apply to the demo" in failure("cluster reviews-v1-0 --proxy-admin-port 9901")


def test_the_demo_beside_a_cluster(demo, api, failure, capsys):
    assert "there is no pod other" in failure("cluster other")
    assert "there is no pod reviews-v1-0" in failure("cluster reviews-v1-0 --context test")
    assert main(["pc", "bootstrap", "reviews-v1-0"]) == 0
    assert "this is the demo's reviews-v1-0" in capsys.readouterr().err
