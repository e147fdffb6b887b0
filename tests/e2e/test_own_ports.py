"""What a real sidecar answers on its own ports, and what its application sees of the kubelet's probes."""

import json
import select
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
import yaml

from tests.support.components import require
from tests.support.mesh import XDS, Mesh

SERVICE = "shop." + "Cärt" * 40  # Its length takes two bytes.
PROBES = [
    {"at": "/app-health/db/readyz", "kind": "tcp", "port": 7002, "timeout": 20},
    {"at": "/app-health/db/startupz", "kind": "tcp", "port": 7002},
    {"at": "/app-health/rpc/readyz", "kind": "grpc", "port": 7003, "service": SERVICE, "timeout": 20},
    {"at": "/app-health/rpc/livez", "kind": "grpc", "port": 7003, "timeout": 20},
    {"at": "/app-health/web/livez", "kind": "grpc", "port": 9080, "timeout": 20},
]


@pytest.fixture(scope="module")
def web(tmp_path_factory):
    mesh = Mesh(tmp_path_factory.mktemp("own-ports"))
    try:
        web = mesh.add("web", 11, {"app": "web"}, dual_stack=True, proxy=None)
        mesh.add("kubelet", 13, {}, dual_stack=True, proxy=None)
        (mesh.folder / "mesh.yaml").write_text(yaml.safe_dump(web.manifest()))
        mesh.serve("--config", mesh.folder / "mesh.yaml")
        stats = (r"--stats-include=cluster\.xds\-grpc\..*_cx_total", "--stats-include=(?i)SERVER.CONCURRENCY|nothing")
        web.start_envoy(XDS, False, *stats, *(f"--probe={json.dumps(probe)}" for probe in PROBES))
        web.wait_until_ready()
        yield web
    finally:
        mesh.close()


def from_outside(web, port, path, method="GET", **options):
    return web.mesh["kubelet"].get(f"http://web:{port}{path}", method=method, **options)


def probe(web, name):
    answer = from_outside(web, 15021, f"/app-health/{name}")
    assert answer.body == ""
    return answer.status


def curl(web, *arguments):
    require("curl")
    argv = ["curl", "--noproxy", "*", "-s", "-m", "20", "-w", " %{http_code}", *arguments]
    return web.netns.call(lambda: subprocess.run(argv, capture_output=True, text=True, check=True)).stdout


@pytest.mark.parametrize("port", [15020, 15021])
def test_a_script_can_wait_for_the_proxy(web, port):
    assert curl(web, "-fI", f"http://localhost:{port}/healthz/ready").endswith(" 200")
    assert curl(web, "-f", f"http://127.0.0.1:{port}/healthz/ready") == "LIVE\n 200"
    assert from_outside(web, port, "/healthz/ready").status == 200
    assert from_outside(web, port, "/config_dump").status == 404


@pytest.mark.parametrize("line", ["GET /healthz/ready", "POST /quitquitquit"])
def test_a_script_with_no_curl_may_speak_http_10(web, line):
    with web.netns.call(lambda: socket.create_connection(("127.0.0.1", 15020), 20)) as connection:
        connection.sendall(f"{line} HTTP/1.0\r\n\r\n".encode())
        assert connection.makefile().read().startswith("HTTP/1.0 200 ")


def test_only_the_pod_may_ask_the_proxy_to_quit_and_it_goes_on_serving(web):
    for host in ("127.0.0.1", "[::1]"):
        assert curl(web, "-f", "-XPOST", f"http://{host}:15020/quitquitquit") == "OK 200"
    assert curl(web, "http://127.0.0.1:15020/quitquitquit").endswith(" 405")
    assert curl(web, "-XPOST", "--interface", "127.0.0.6", "http://127.0.0.1:15020/quitquitquit").endswith(" 403")
    for address in web.addresses:
        claim = {"x-forwarded-for": "127.0.0.1"}
        assert from_outside(web, 15020, "/quitquitquit", "POST", headers=claim, via=address).status == 403
    assert sum(web.stats("^listener.*_15006.downstream_cx_total").values()) == 0  # None of that was captured.
    assert from_outside(web, 9080, "/").status == 200
    assert sum(web.stats("^listener.*_15006.downstream_cx_total").values()) == 1
    assert web.admin("/ready").strip() == "LIVE"


@pytest.mark.parametrize(
    ("port", "path"), [(15090, "/stats/prometheus"), (15020, "/stats/prometheus"), (15020, "/metrics")]
)
def test_metrics_have_the_usual_series_and_those_that_were_asked_for(web, port, path):
    names = {line.partition("{")[0] for line in from_outside(web, port, path).body.splitlines()}
    assert {"envoy_server_live", "envoy_server_concurrency", "envoy_cluster_upstream_cx_total"} <= names
    assert "envoy_server_state" not in names


@pytest.mark.parametrize("greeting", [b"", b"220 a server that speaks first\r\n"])
def test_a_tcp_probe_is_one_empty_connection_when_the_kubelet_asks(web, greeting):
    def answer_once(server):
        connection, _ = server.accept()
        with connection:
            connection.settimeout(20)
            try:
                connection.sendall(greeting)
                return connection.recv(100)
            except ConnectionError:  # The greeting was never read.
                return b""

    def connections():
        return sum(web.stats("cluster.probe-tcp.*upstream_cx_total").values())

    before = connections()
    assert probe(web, "db/readyz") == 503
    with web.netns.call(lambda: socket.create_server((web.ip, 7002))) as server, ThreadPoolExecutor(1) as pool:
        server.settimeout(20)
        for _ in range(5):
            received = pool.submit(answer_once, server)
            assert probe(web, "db/readyz") == 200
            assert received.result() == b""
        assert select.select([server], [], [], 0)[0] == []
    assert probe(web, "db/readyz") == 503
    assert connections() - before == 7
    assert web.stats("health_check") == {}


def test_a_grpc_probe_is_one_call_when_the_kubelet_asks(web):
    named, calls, statuses = b"\x0a\xcd\x01" + SERVICE.encode(), [], {b"": b"\x08\x01"}

    def check(request, context):
        calls.append(request)
        return statuses[request] if request in statuses else context.abort(grpc.StatusCode.NOT_FOUND, "unknown")

    handlers = {"Check": grpc.unary_unary_rpc_method_handler(check)}
    server = grpc.server(
        ThreadPoolExecutor(1), [grpc.method_handlers_generic_handler("grpc.health.v1.Health", handlers)]
    )
    assert probe(web, "rpc/readyz") == 503
    web.netns.call(lambda: (server.add_insecure_port(f"{web.ip}:7003"), server.start()))
    try:
        assert (probe(web, "rpc/livez"), probe(web, "rpc/readyz")) == (200, 503)
        for status, expected in ((b"\x08\x01", 200), (b"\x08\x02", 503), (b"", 503), (b"\x08\x01", 200)):
            statuses[named] = status
            assert probe(web, "rpc/readyz") == expected
    finally:
        server.stop(0).wait()
    assert calls == [b"", *[named] * 5]
    assert probe(web, "rpc/readyz") == probe(web, "web/livez") == 503
