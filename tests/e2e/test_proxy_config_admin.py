"""`meshctl proxy-config` on a lone Envoy that reads its resources from files, to reach states a mesh avoids."""

import json
import subprocess
import sys

import pytest

from meshctl.demo.sandbox import Namespace
from tests.support.components import eventually, require, require_namespaces

TYPES = "type.googleapis.com/envoy"
# A source that never answers, so whatever depends on it warms for ever.
SILENT = {
    "api_config_source": {"api_type": "GRPC", "grpc_services": [{"envoy_grpc": {"cluster_name": "refusing"}}]},
    "initial_fetch_timeout": "0s",
}


def address(port):
    return {"socket_address": {"address": "127.0.0.1", "port_value": port}}


def static_cluster(name, **fields):
    endpoints = [{"lb_endpoints": [{"endpoint": {"address": address(1)}}]}]
    return {"name": name, "load_assignment": {"cluster_name": name, "endpoints": endpoints}, **fields}


def listener(name, port, kind, **config):
    typed = {"@type": f"{TYPES}.extensions.filters.network.{kind}", "stat_prefix": name, **config}
    return {
        "name": name,
        "address": address(port),
        "filter_chains": [{"filters": [{"name": "a", "typed_config": typed}]}],
    }


class Envoy:
    def __init__(self, namespace, folder):
        self.namespace, self.folder = namespace, folder

    def send(self, kind, *resources):
        type_url = f"{TYPES}.config.{kind}.v3.{kind.title()}"
        draft = self.folder / "draft"
        draft.write_text(json.dumps({"resources": [{"@type": type_url, **each} for each in resources]}))
        draft.rename(self.folder / f"{kind}.json")

    def pc(self, *arguments):
        argv = [sys.executable, "-m", "meshctl", "pc", *arguments, "--admin", "127.0.0.1:15000"]
        done = self.namespace.call(lambda: subprocess.run(argv, capture_output=True, text=True, check=False))
        assert done.returncode == 0, done.stderr
        return done


@pytest.fixture
def envoy(tmp_path):
    require("envoy")
    require_namespaces()
    namespace = Namespace()
    envoy = Envoy(namespace, tmp_path)
    envoy.send(
        "cluster", static_cluster("fragile", outlier_detection={"consecutive_5xx": 1, "max_ejection_percent": 100})
    )
    envoy.send("listener", listener("good", 8000, "tcp_proxy.v3.TcpProxy", cluster="fragile"))
    bootstrap = {
        "node": {"id": "lone", "cluster": "lab"},
        "admin": {"address": address(15000)},
        "static_resources": {"clusters": [static_cluster("refusing")]},
        "dynamic_resources": {
            "cds_config": {"path_config_source": {"path": str(tmp_path / "cluster.json")}},
            "lds_config": {"path_config_source": {"path": str(tmp_path / "listener.json")}},
        },
    }
    options = ["--config-yaml", json.dumps(bootstrap), "--concurrency", "1", "--disable-hot-restart"]
    try:
        namespace.spawn(["envoy", *options], tmp_path / "envoy.log")
        eventually(lambda: "starting workers" in (tmp_path / "envoy.log").read_text())
        yield envoy
    finally:
        namespace.close()


def test_warming_and_rejected_listeners_are_noted_and_not_shown(envoy):
    http = "http_connection_manager.v3.HttpConnectionManager"
    envoy.send(
        "listener",
        listener("good", 8000, "tcp_proxy.v3.TcpProxy", cluster="fragile"),
        listener("waiting", 8001, http, rds={"route_config_name": "never", "config_source": SILENT}),
        {"name": "no-chains", "address": address(8002)},
    )
    eventually(lambda: "listener no-chains has an update that Envoy rejected: " in envoy.pc("listener").stderr)
    done = envoy.pc("listener")
    assert done.stdout.splitlines()[1:] == ["127.0.0.1   8000   ALL     Cluster: fragile"]
    assert "note: listener waiting has an update that is still warming\n" in done.stderr
    assert "no filter chains specified" in done.stderr
    assert json.loads(envoy.pc("route", "-o", "json").stdout) == []
    assert "Cluster: fragile" in envoy.pc("all").stdout
    assert '"errorState"' in envoy.pc("all", "-o", "json").stdout


def test_a_warming_cluster_is_noted_and_not_shown(envoy):
    envoy.send("cluster", {"name": "waiting", "type": "EDS", "eds_cluster_config": {"eds_config": SILENT}})
    eventually(lambda: envoy.pc("cluster").stderr == "note: cluster waiting has an update that is still warming\n")
    assert [each["name"] for each in json.loads(envoy.pc("cluster", "-o", "json").stdout)] == ["refusing"]


def test_an_ejected_endpoint(envoy):
    def outlier_check():
        return envoy.pc("endpoint", "--cluster", "fragile").stdout.split()[-2]

    def ejected_after_a_failure():
        with envoy.namespace.socket() as client:
            client.settimeout(10)
            client.connect(("127.0.0.1", 8000))
            assert client.recv(1) == b""
        return outlier_check() == "FAILED"

    assert outlier_check() == "OK"
    eventually(ejected_after_a_failure)


def test_log_levels_are_listed_and_set(envoy):
    def levels(*flags):
        return json.loads(envoy.pc("log", "-o", "json", *flags).stdout)

    assert set(levels("--level=error").values()) == {"error"}
    after = levels("--level", "http:debug, WARN ,router:trace")
    assert (after["http"], after["router"], after["main"]) == ("debug", "trace", "warning")
    with pytest.raises(AssertionError, match="this Envoy has no logger 'htp&level=off'"):
        levels("--level=off,htp&level=off:debug")
    assert levels() == after
    assert ["router", "trace"] in [line.split() for line in envoy.pc("log").stdout.splitlines()]


def test_a_secret_that_has_not_arrived_is_warming(envoy):
    context = {
        "@type": f"{TYPES}.extensions.transport_sockets.tls.v3.UpstreamTlsContext",
        "common_tls_context": {"tls_certificate_sds_secret_configs": [{"name": "default", "sds_config": SILENT}]},
    }
    envoy.send("cluster", static_cluster("web", transport_socket={"name": "tls", "typed_config": context}))
    eventually(lambda: json.loads(envoy.pc("secret", "-ojson").stdout) == [{"name": "default", "status": "WARMING"}])
