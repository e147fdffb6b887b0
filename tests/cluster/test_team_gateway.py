"""A gateway as Istio's chart renders it, in a team's `restricted` namespace, and a sidecar that a pod shapes."""

import json
import sys

import pytest

from tests.cluster import objects
from tests.cluster.installation import meshctl
from tests.cluster.objects import NETWORKING, resource
from tests.cluster.workloads import Workloads, fetch_from_outside, injected_namespace, load_from_outside
from tests.support import certificates
from tests.support.team_gateway import gateway_objects

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]

HOST = "edge.team.svc.cluster.local"


def secret(name, entries):
    return resource("v1", "Secret", name, stringData=entries)


def rules():
    """Port 443 takes only callers with a certificate of the team's CA, and port 80 has only the path /slow."""
    plain = {"port": {"number": 80, "name": "http", "protocol": "HTTP"}, "hosts": ["*"]}
    mutual = {"port": {"number": 443, "name": "https", "protocol": "HTTPS"}, "hosts": ["*"]}
    mutual["tls"] = {"mode": "MUTUAL", "credentialName": "edge"}
    route = {"route": [{"destination": {"host": "server.team-apps.svc.cluster.local", "port": {"number": 8080}}}]}
    route["match"] = [{"port": 443}, {"uri": {"exact": "/slow"}}]
    return [
        resource(NETWORKING, "Gateway", "edge", spec={"selector": {"istio": "edge"}, "servers": [plain, mutual]}),
        resource(NETWORKING, "VirtualService", "edge", spec={"hosts": ["*"], "gateways": ["edge"], "http": [route]}),
    ]


def caller():
    """Its sidecar has certificate files and a user of its own, and sends plain requests to port 443 over TLS."""
    proxy = {"name": "istio-proxy", "image": "auto", "securityContext": {"runAsUser": 2000, "runAsGroup": 2000}}
    account, pod = objects.pod("caller", objects.idle(), proxy)
    pod["metadata"]["annotations"] = {
        "sidecar.istio.io/userVolume": json.dumps({"client": {"secret": {"secretName": "client"}}}),
        "sidecar.istio.io/userVolumeMount": json.dumps([{"name": "client", "mountPath": "/certs", "readonly": True}]),
    }
    files = {"clientCertificate": "/certs/tls.crt", "privateKey": "/certs/tls.key", "caCertificates": "/certs/ca.crt"}
    policy = {"portLevelSettings": [{"port": {"number": 443}, "tls": {"mode": "MUTUAL", "sni": HOST, **files}}]}
    to_tls = {"match": [{"port": 80}], "route": [{"destination": {"host": HOST, "port": {"number": 443}}}]}
    own = {"workloadSelector": {"matchLabels": {"app": "caller"}}, "exportTo": ["."]}
    return [
        resource(NETWORKING, "DestinationRule", "edge", spec={"host": HOST, "trafficPolicy": policy, **own}),
        resource(NETWORKING, "VirtualService", "edge", spec={"hosts": [HOST], "exportTo": ["."], "http": [to_tls]}),
        account,
        pod,
    ]


@pytest.fixture(scope="module")
def namespaces(mesh, tmp_path_factory):
    folder = tmp_path_factory.mktemp("team")
    authority = certificates.make(folder, "team", is_ca=True)
    served, client = (
        certificates.make(folder, name, authority).entries() | {"ca.crt": authority.certificate.read_text()}
        for name in (HOST, "caller")
    )
    team = Workloads(mesh, "team")
    # It has no label for injection. The pod's own asks for it.
    mesh.kubectl("create", "namespace", "team")
    try:
        mesh.kubectl("label", "namespace", "team", "pod-security.kubernetes.io/enforce=restricted")
        workers = resource("networking.istio.io/v1beta1", "ProxyConfig", "workers", spec={"concurrency": 1})
        team.apply(workers, secret("edge", served), *rules())
        server = [objects.service("server", http=8080), *objects.pod("server", objects.server("http", 8080))]
        with injected_namespace(
            mesh, "team-apps", objects.strict(), *server, secret("client", client), *caller()
        ) as apps:
            team.apply(*gateway_objects("team"))
            team.wait("rollout", "status", "deployment/edge")
            yield team, apps
    finally:
        mesh.kubectl("delete", "namespace", "team", "--wait=false")


def outside_url(team, port, path="/"):
    [node_port] = (each["nodePort"] for each in team.get("service", "edge")["spec"]["ports"] if each["port"] == port)
    return f"http://{team.node.address}:{node_port}{path}"


def test_it_terminates_tls_with_the_teams_secret_for_a_sidecar_with_certificate_files(namespaces):
    team, apps = namespaces
    assert apps.await_status("caller", f"http://{HOST}/", 200) == "server"
    [pod] = team.get("pods")["items"]
    assert fetch_from_outside(team.node, outside_url(team, 80))[0] == 404
    # The chart's annotations tell Prometheus to scrape this port.
    url = f"http://{pod['status']['podIP']}:15020/stats/prometheus"
    metrics = team.node.run(sys.executable, objects.PROGRAMS / "client.py", "get", url).stdout
    assert "envoy_overload_" in metrics
    arguments = pod["spec"]["containers"][0]["args"]
    assert arguments[arguments.index("--concurrency") + 1] == "1"
    assert pod["metadata"]["name"] in meshctl(team.node, "proxy-status")


def test_a_rollout_fails_no_request(namespaces):
    team, _ = namespaces
    with load_from_outside(team.node, outside_url(team, 80, "/slow")):
        team.restart("edge")
    assert "FailedPreStopHook" not in team.kubectl("events")
