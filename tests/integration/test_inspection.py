"""`render`, `describe` and `proxy-status POD`, on a real API server and proxies that have keys."""

import base64
import json
import socket
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
import yaml

from controlplane.api import INTROSPECTION
from controlplane.api.introspection_pb2 import GetSentConfigRequest, GetSentConfigResponse
from controlplane.xds.resources import RDS
from meshctl.arguments import host_port
from meshctl.cli import main
from meshctl.client.control_plane import sent_configs
from meshctl.kube import KubeCluster
from tests.support import certificates
from tests.support.components import eventually
from tests.support.inspection import DUMP, in_force, meshctl, meshctl_in
from tests.support.mesh import XDS
from tests.support.objects import gateway, pod, route, secret, security, server, service, virtual_service
from tests.support.policies import policy, rule
from tests.support.secure_mesh import XDS_TLS
from tests.support.terminal import assert_colour_follows_the_terminal
from tests.support.xds_stream import NODE_ID, XdsStream, request

GATEWAY_ID = "router~10.244.0.61~gateway.istio-system~istio-system.svc.cluster.local"
GET_SENT_CONFIG = f"/{INTROSPECTION}/GetSentConfig"
NO_PROXY = [("grpc.enable_http_proxy", 0)]


@pytest.fixture
def edge_key(secure_mesh, tmp_path):
    """Gives the gateway a certificate, and reviews a policy that needs a field newer than our copy of the messages."""
    pair = certificates.make(tmp_path, "shop.test")
    https = server("*", number=8443, protocol="HTTPS", tls={"mode": "SIMPLE", "credentialName": "cert"})
    secure_mesh.apply(
        secret("cert", pair.entries()),
        gateway("front", https),
        virtual_service("page", route("reviews", port=9080), hosts=["*"], gateways=["front"]),
        policy("callers", rule({"namespaces": ["book", "istio-system"]}), app="reviews"),
    )
    eventually(lambda: "kubernetes://cert" in in_force(secure_mesh["gateway"].admin(DUMP))["secret"])
    eventually(lambda: "on_downstream_tls_handshake" in secure_mesh["reviews-v1"].admin(DUMP))
    secure_mesh.wait_until_synced()
    return pair.key.read_bytes()


def on_cluster(mesh, *arguments):
    return mesh.network.hub.call(lambda: meshctl(*arguments, "--kubeconfig", mesh.api.kubeconfig))


def test_render_on_a_cluster_prints_what_envoy_holds_and_no_key(secure_mesh, edge_key):
    for name in ("reviews-v1", "gateway"):
        printed = on_cluster(secure_mesh, "render", "--proxy", name).out

        def is_held(name=name, printed=printed):
            assert in_force(secure_mesh[name].admin(DUMP)) == in_force(printed)
            return True

        eventually(is_held)
        assert base64.b64encode(edge_key).decode()[:60] not in printed and "privateKey" not in printed


def test_describe_lays_files_over_a_cluster(secure_mesh, tmp_path):
    secure_mesh.apply(security("PeerAuthentication", "default", mtls={"mode": "STRICT"}))
    relaxed = {"selector": {"matchLabels": {"app": "reviews"}}, "portLevelMtls": {"9000": {"mode": "DISABLE"}}}
    (file := tmp_path / "new.yaml").write_text(yaml.safe_dump(security("PeerAuthentication", "relaxed", **relaxed)))
    outcome = on_cluster(secure_mesh, "describe", "pod", "reviews-v1", "-f", file, "--live", "-o", "json")
    ports = {each["name"]: each["settings"][-1] for each in json.loads(outcome.out)["sections"]["ports"]}
    seen = {
        name: (each["value"], each["source"]["object"]["name"], each["source"]["file"]) for name, each in ports.items()
    }
    assert (seen["9080"], seen["9000"]) == (("STRICT", "default", None), ("DISABLE", "relaxed", str(file)))


def test_a_pod_is_compared_through_the_replica_that_serves_it(secure_mesh, edge_key, serve, config, monkeypatch):
    """With no kubelet, a connection into the right network namespace stands for each port-forward."""
    idle, labels = serve("--config", config), {"app.kubernetes.io/name": "meshctl"}
    for number, name in enumerate(("idle", "busy"), 1):
        replica = pod(name, f"10.244.9.{number}", labels, "istio-system")
        replica["spec"]["terminationGracePeriodSeconds"] = 0  # No kubelet would confirm that it has ended.
        secure_mesh.apply(replica)

    def port_forward(_cluster, to, port):
        if to.name == "idle":
            return host.submit(socket.create_connection, host_port(idle.xds)).result()
        if to.name == "busy":
            return socket.create_connection(host_port(XDS))
        return secure_mesh[to.name].netns.call(lambda: socket.create_connection(("127.0.0.1", port)))

    monkeypatch.setattr(KubeCluster, "port_forward", port_forward)
    with ThreadPoolExecutor(1) as host:
        host.submit(int).result()  # Start the thread here, outside the API server's network namespace.
        for name in ("reviews-v1.book", "gateway.istio-system", "shop.other"):
            outcome = on_cluster(secure_mesh, "proxy-status", name, "-o", "json")
            assert outcome.status == 0, outcome
            document = json.loads(outcome.out)
            assert (document["matches"], document["replica"]) == (True, "busy.istio-system")
            compared = {each["name"] for kind in document["types"] for each in kind["resources"]}
            assert {"default", "http-authorization"} <= compared


@pytest.mark.slow
def test_a_certificate_that_is_not_the_one_sent_is_a_difference(secure_mesh, edge_key, tmp_path):
    before = secure_mesh["gateway"].admin(DUMP)
    renewed = certificates.make(tmp_path, "shop.test")
    secure_mesh.apply(secret("cert", renewed.entries()))
    eventually(
        lambda: base64.b64encode(renewed.certificate.read_bytes()).decode() in secure_mesh["gateway"].admin(DUMP)
    )
    outcome = meshctl_in(secure_mesh.network.hub, "ps", "--xds-address", XDS, "-f", "-", stdin=before)
    assert outcome.status == 1 and "SDS secret kubernetes://cert differs from what was sent" in outcome.out


def test_no_secret_leaves_the_control_plane_and_workloads_cannot_ask(secure_mesh, edge_key):
    with secure_mesh.forwarded(XDS) as address, XdsStream(address) as namesake:
        namesake.send(request(node_id=GATEWAY_ID))
        namesake.receive()
        [sent] = sent_configs(address, GATEWAY_ID)
    secrets = {each.name: each.content for each in sent.resources if each.type == "SDS"}
    assert secrets == dict.fromkeys(("default", "ROOTCA", "kubernetes://cert"), b"")
    assert not any(b"PRIVATE KEY" in each.content for each in sent.resources)

    credentials = grpc.ssl_channel_credentials(secure_mesh.roots().encode())
    options = [*NO_PROXY, ("grpc.ssl_target_name_override", "meshctl.istio-system.svc")]
    metadata = [("authorization", f"Bearer {secure_mesh.token(secure_mesh['client'])}")]
    with secure_mesh.forwarded(XDS_TLS) as address, grpc.secure_channel(address, credentials, options) as channel:
        asked = GetSentConfigRequest(node_id=GATEWAY_ID).SerializeToString()
        with pytest.raises(grpc.RpcError) as refusal:
            list(channel.unary_stream(GET_SENT_CONFIG)(asked, timeout=30, metadata=metadata))
    assert refusal.value.code() is grpc.StatusCode.UNIMPLEMENTED


def test_a_large_resource_comes_in_parts_that_any_client_takes(serve, config):
    answer = {"directResponse": {"status": 200, "body": {"string": "x" * 500_000}}}
    objects = [each for name in "abc" for each in (service(name), virtual_service(name, answer))]
    (config / "large.json").write_text(json.dumps({"apiVersion": "v1", "kind": "List", "items": objects}))
    control_plane = serve("--config", config)
    with XdsStream(control_plane.xds) as stream, grpc.insecure_channel(control_plane.xds, NO_PROXY) as channel:
        stream.send(request(RDS, resource_names_subscribe=["9080"]))
        [table] = stream.receive().resources
        call = channel.unary_stream(
            GET_SENT_CONFIG, GetSentConfigRequest.SerializeToString, GetSentConfigResponse.FromString
        )
        sizes = [part.ByteSize() for part in call(GetSentConfigRequest(node_id=NODE_ID), timeout=30)]
        [sent] = sent_configs(control_plane.xds, NODE_ID)
    assert sum(sizes) > 1_500_000 and max(sizes) < 300_000
    assert [(each.name, each.content) for each in sent.resources] == [("9080", table.resource.value)]
    assert sent_configs(control_plane.xds, GATEWAY_ID) == []


def test_proxy_status_and_wait_have_colour_on_a_terminal(secure_mesh, serve, config):
    control_plane = serve("--config", config)
    with XdsStream(control_plane.xds) as stream:
        stream.send(request())
        stream.receive()
        assert_colour_follows_the_terminal(lambda: main(["ps", "--xds-address", control_plane.xds]), "STALE")
    secure_mesh.apply(security("PeerAuthentication", "default", mtls={"mode": "PERMISSIVE"}))
    wait = ["wait", "pa/default", "-n", "book", "--kubeconfig", str(secure_mesh.api.kubeconfig)]
    assert_colour_follows_the_terminal(lambda: secure_mesh.network.hub.call(lambda: main(wait)), "live")
