"""The Sidecar kind, through real sidecars."""

import http.client
import socket
import socketserver
import threading

import pytest

from tests.support import certificates
from tests.support.components import eventually
from tests.support.mesh import REVIEWS
from tests.support.objects import route, sidecar, virtual_service
from tests.support.policies import hears_greeting, policy, rule, settles

pytestmark = pytest.mark.sotw_is_slow
CLOSED = {"outboundTrafficPolicy": {"mode": "REGISTRY_ONLY"}}


def listener(number, protocol, **more):
    return {"port": {"number": number, "protocol": protocol, "name": "own"}, **more}


def outbound_hosts(workload):
    return {
        name.rpartition("|")[2].partition(".")[0] for name in workload.cluster_names() if name.startswith("outbound")
    }


def test_a_proxy_gets_what_it_imports_and_what_imported_rules_lead_to(mesh, client):
    mesh.apply(
        sidecar("default", "./*", namespace="istio-system", **CLOSED),
        sidecar("page", "./reviews.book.svc.cluster.local", app="productpage", **CLOSED),
        virtual_service("reviews", route("legacy", match=[{"uri": {"exact": "/old"}}]), route("reviews", "v1")),
        virtual_service(
            "foreign", {"directResponse": {"status": 418}}, hosts=["ratings.book.svc.cluster.local"], namespace="other"
        ),
    )
    expected = {
        ("productpage-v1", "http://reviews:9080/"): {"reviews-v1"},
        ("productpage-v1", "http://reviews:9080/old"): {"legacy-v1"},
        ("productpage-v1", "http://legacy:9080/"): {502},
        ("reviews-v1", "http://ratings:9080/"): {"ratings-v1"},
    }
    settles(lambda case: mesh[case[0]].pods_answering(case[1], 4), expected)
    eventually(lambda: not hears_greeting(mesh["shop"], "reviews", 9000))
    eventually(lambda: outbound_hosts(client) == {"reviews", "legacy"})


def test_egress_listeners_for_one_port_on_sockets_of_their_own_and_as_a_proxy(mesh, client, tmp_path_factory):
    path = tmp_path_factory.mktemp("s") / "egress"
    only_ratings = ["./ratings.book.svc.cluster.local"]
    egress = [
        listener(9080, "HTTP", hosts=only_ratings),
        listener(9000, "TCP", hosts=["./legacy.book.svc.cluster.local"], bind="10.96.9.1"),
        listener(3128, "HTTP_PROXY", hosts=["./*"], captureMode="NONE"),
        listener(0, "HTTP", hosts=only_ratings, bind=f"unix://{path}"),
        {"hosts": ["./*"]},
    ]
    mesh.apply(sidecar("page", app="productpage", egress=egress, **CLOSED))
    expected = {"http://ratings:9080/": {"ratings-v1"}, "http://reviews:9080/": {502}, "http://reviews/": REVIEWS}
    settles(lambda url: client.pods_answering(url, 40), expected)
    assert client.greeting("10.96.9.1", 9000)["pod"] == "legacy-v1"
    assert [client.get(url, via="127.0.0.1", port=3128).app["port"] for url in expected] == [9080, 9080, 8080]
    over_socket = http.client.HTTPConnection("ratings:9080")
    with socket.socket(socket.AF_UNIX) as over_socket.sock:
        over_socket.sock.connect(str(path))
        over_socket.request("GET", "/")
        assert over_socket.getresponse().getheader("x-app") == "ratings-v1"


def test_unknown_hosts_can_go_through_an_egress_proxy(mesh, client):
    via = {"mode": "ALLOW_ANY", "egressProxy": {"host": "legacy", "port": {"number": 9080}}}
    mesh.apply(sidecar("page", "./ratings.book.svc.cluster.local", app="productpage", outboundTrafficPolicy=via))
    expected = {
        "http://outside:9080/": "legacy-v1",
        "http://outside:8080/": "legacy-v1",
        "http://ratings:9080/": "ratings-v1",
    }
    settles(lambda url: client.get(url).pod, expected)


class Hello(socketserver.StreamRequestHandler):
    def handle(self):
        self.wfile.write(b'{"pod": "socket"}\n')


def test_ingress_listeners_forward_elsewhere_and_keep_to_policy(mesh, tmp_path_factory):
    path, outside = tmp_path_factory.mktemp("s") / "app", mesh["outside"]
    ingress = [
        listener(9080, "HTTP", defaultEndpoint="127.0.0.1:8080"),
        listener(9081, "HTTP", defaultEndpoint="0.0.0.0:9080", captureMode="NONE"),
        listener(9082, "TCP", defaultEndpoint=f"unix://{path}"),
        listener(8080, "HTTP"),
    ]
    with socketserver.UnixStreamServer(str(path), Hello) as application:
        threading.Thread(target=application.serve_forever, args=(0.05,), daemon=True).start()
        closed = policy("closed", rule(paths=["/closed"], ports=["9081"]), action="DENY")
        mesh.apply(sidecar("ratings", app="ratings", ingress=ingress), closed)
        settles(
            lambda port: outside.get(f"http://ratings-v1:{port}/").app.get("port"), {9080: 8080, 9081: 9080, 8080: 8080}
        )
        assert outside.greeting("ratings-v1", 9082)["pod"] == "socket"
        application.shutdown()
    assert outside.get("http://ratings-v1:9081/closed").status == 403
    listeners = mesh["ratings-v1"].admin("/listeners")
    assert "10.244.0.31_9081::10.244.0.31:9081" in listeners


def test_an_ingress_listener_terminates_tls_and_takes_no_plaintext(mesh, tmp_path):
    pair = certificates.make(tmp_path, "ratings")
    tls = {"mode": "SIMPLE", "serverCertificate": str(pair.certificate), "privateKey": str(pair.key)}
    ingress = [
        listener(9443, "HTTPS", defaultEndpoint="127.0.0.1:9080", tls=tls),
        listener(9080, "HTTPS", tls={"mode": "SIMPLE"}),
    ]
    mesh.apply(sidecar("ratings", app="ratings", ingress=ingress))
    eventually(lambda: mesh["outside"].pod_over_tls("ratings", "ratings-v1", 9443) == "ratings-v1")
    for port in (9443, 9080):
        with pytest.raises((ConnectionError, http.client.BadStatusLine)):
            mesh["outside"].get(f"http://ratings-v1:{port}/")
