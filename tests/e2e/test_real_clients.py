"""A sidecar takes what its application would have taken. A gateway has limits."""

import contextlib
import http.client
import json
import time

import pytest

from tests.support import echo
from tests.support.components import eventually
from tests.support.objects import gateway, port, route, server, service, service_entry, virtual_service
from tests.support.policies import authentication, hears_greeting, listening, mesh_settings, policy, rule, settles
from tests.support.tokens import Signer

pytestmark = pytest.mark.sotw_is_slow
EDGE = gateway("front"), virtual_service("edge", route("ratings"), hosts=["shop.test"], gateways=["front"])
UNNAMED = service("unnamed", "10.96.0.31", [port("web", 8080)], selector={"app": "ratings"})
LENIENT = service("lenient", "10.96.0.32", [port("http", 6100)], selector={"app": "ratings"})
LATE = 1.3  # Longer than a sidecar waits for a client's first bytes.


class Application(echo.Http1):
    """It takes any method, tunnels and upgrades, and decides for itself whether a body is to be sent."""

    def __getattr__(self, name):
        if name.startswith("do_"):
            return self.answer
        raise AttributeError(name)

    def handle_expect_100(self):
        return self.send_error(401) if self.path == "/refuse" else super().handle_expect_100()

    def answer(self):
        if self.path == "/switch":
            self.send_response(101)
            self.send_header("connection", "upgrade")
            self.send_header("upgrade", self.headers["upgrade"])
        elif self.command == "CONNECT":
            self.send_response(200)
        elif self.path == "/many":
            self.send_response(204)
            for number in range(150):
                self.send_header(f"x-{number}", "a" * 1000)
            return self.end_headers()
        else:
            return super().answer()
        self.end_headers()
        self.close_connection = True
        return self.wfile.write(self.rfile.readline())

    do_GET = answer


def at_gateway(mesh, url, headers=None):
    return mesh["outside"].get(url, headers, via="gateway", port=18080)


@pytest.fixture(autouse=True)
def _many_headers(monkeypatch):
    monkeypatch.setattr(http.client, "_MAXHEADERS", 1000)
    monkeypatch.setattr(http.client, "_MAXLINE", 2**20)


@pytest.fixture
def lenient(mesh):
    """The Service `lenient`, and the gateway's host `shop.test`, lead to such an application."""
    rules = virtual_service("edge", route("lenient"), hosts=["shop.test"], gateways=["front"])
    with listening(mesh["ratings-v1"], {6100: Application}):
        mesh.apply(gateway("front"), rules, LENIENT)
        eventually(lambda: at_gateway(mesh, "http://shop.test/").pod)
        yield


@contextlib.contextmanager
def sent(client, host, number, head, silence=0):
    """The status of the first answer, and the connection as a file, from the end of that answer's headers."""
    with client.connect(host, number) as connection, connection.makefile("rwb") as stream:
        time.sleep(silence)
        stream.write(head.replace("\n", "\r\n").encode() + b"\r\n\r\n")
        stream.flush()
        status = int(stream.readline().split()[1])
        http.client.parse_headers(stream)
        yield status, stream


def status_of(*arguments, **options):
    with sent(*arguments, **options) as (status, _):
        return status


def echoes(stream):
    stream.write(b"hello\n")
    stream.flush()
    return stream.readline() == b"hello\n"


def test_the_application_decides_whether_a_body_is_sent(mesh, client, lenient):
    for caller, host, number in ((client, "lenient", 6100), (mesh["outside"], "gateway", 18080)):
        name = "lenient" if caller is client else "shop.test"
        head = f" HTTP/1.1\nHost: {name}\nExpect: 100-continue\nContent-Length: 3"
        assert status_of(caller, host, number, f"PUT /refuse{head}") == 401
        with sent(caller, host, number, f"PUT /{head}") as (status, stream):
            stream.write(b"abc")
            stream.flush()
            assert (status, stream.readline()) == (100, b"HTTP/1.1 200 OK\r\n")


def test_an_upgrade_is_relayed_or_else_ignored(mesh, client, lenient):
    for offer in ("TLS/1.2", "TLS/1.2, TLS/1.3", "web", "websockets", "made-up"):
        headers = {"connection": "Upgrade", "upgrade": offer}
        answers = (
            client.get("http://lenient:6100/", headers),
            at_gateway(mesh, "http://shop.test/", headers),
        )
        assert [(answer.status, answer.seen.get("upgrade")) for answer in answers] == [(200, None)] * 2, offer
    for offer in ("WebSocket", "SPDY/3.1", "tcp"):
        head = f"GET /switch HTTP/1.1\nHost: lenient\nConnection: Upgrade\nUpgrade: {offer}"
        with sent(client, "lenient", 6100, head) as (status, stream):
            assert status == 101 and echoes(stream), offer


def test_sidecars_take_odd_requests_that_a_gateway_refuses(mesh, client, lenient):
    many, large = "".join(f"\nx-{number}: a" for number in range(300)), "\ncookie: " + "a" * 200_000
    usual = "GET / HTTP/1.1\nHost: {}"
    heads = ("GET / HTTP/1.0", usual + many, usual + large, usual.replace("GET", "BAN"))
    assert [status_of(client, "ratings-v1", 6100, head.format("lenient")) for head in heads] == [200] * 4
    outside = mesh["outside"]
    assert [status_of(outside, "gateway", 18080, head.format("shop.test")) for head in heads] == [400, 431, 431, 400]
    for answer in (client.get("http://lenient:6100/many"), at_gateway(mesh, "http://shop.test/many")):
        assert len(answer.headers) > 150
    with sent(client, "lenient", 6100, "GET /a#b HTTP/1.1\nHost: lenient\nConnection: close") as (_, stream):
        assert json.load(stream)["path"] == "/a"


def test_a_gateways_limits_on_headers_can_be_raised(mesh):
    headers = {f"x-{number}": "a" * 500 for number in range(150)}
    mesh.apply(*EDGE, mesh_settings(gatewayLimits={"maxRequestHeadersKb": 100, "maxRequestHeadersCount": 200}))
    eventually(lambda: at_gateway(mesh, "http://shop.test/", headers).pod == "ratings-v1")


def test_a_method_in_another_case_does_not_escape_a_policy(mesh, client):
    with listening(mesh["ratings-v1"], {6100: Application}):
        mesh.apply(LENIENT, policy("deny", rule(methods=["DELETE"], ports=["6100"]), action="DENY"))
        expected = {"DELETE": 403, "delete": 403, "BAN": 200}
        settles(lambda method: client.get("http://lenient:6100/", method=method).status, expected)


def test_connect_reaches_a_proxy_outside(mesh, client):
    known = service_entry("proxy", "proxy.test", ports=[(6101, "")], endpoints=["10.244.0.71"], addresses=["192.0.2.9"])
    head = "CONNECT bank.test:443 HTTP/1.1\nHost: bank.test:443"
    with listening(mesh["outside"], {6100: Application, 6101: Application}):
        mesh.apply(service("other", "10.96.0.33", [port("http", 6100)]), known, gateway("front"), EDGE[1])
        for host, number in (("outside", 6100), ("192.0.2.9", 6101)):
            with sent(client, host, number, head) as (status, stream):
                assert status == 200 and echoes(stream), host
    # What follows in a tunnel would escape the server's policies.
    assert status_of(mesh["legacy-v1"], "ratings-v1", 9080, head) == 404


def test_a_client_that_speaks_late_keeps_its_rules(mesh, client):
    greeter = service("greeter", "10.96.0.34", [port("sql", 9000)], selector={"app": "legacy"})
    mesh.apply(UNNAMED, greeter, virtual_service("unnamed", {"directResponse": {"status": 418}}))
    assert status_of(client, "unnamed", 8080, "GET / HTTP/1.1\nHost: unnamed", silence=LATE) == 418
    assert hears_greeting(client, "greeter", 9000)


@pytest.mark.parametrize("action", ["ALLOW", "DENY"])
def test_a_client_that_speaks_late_keeps_its_policies(mesh, action):
    mesh.apply(UNNAMED, policy("paths", rule(paths=["/open" if action == "ALLOW" else "/shut"]), action=action))

    def late(case):
        caller, path = case
        return status_of(mesh[caller], "ratings-v1", 8080, f"GET {path} HTTP/1.1\nHost: unnamed", silence=LATE)

    callers = ("productpage-v1", "legacy-v1")
    settles(late, {(caller, path): status for caller in callers for path, status in (("/open", 200), ("/shut", 403))})


def test_the_token_of_a_client_that_speaks_late_is_verified(mesh, client):
    mesh.apply(UNNAMED, authentication("tokens", Signer("a").rule()))
    head = "GET / HTTP/1.1\nHost: unnamed\nAuthorization: Bearer forged"
    eventually(lambda: status_of(client, "unnamed", 8080, head, silence=LATE) == 401)


def test_a_gateway_takes_a_host_with_a_final_dot_and_redirects_without_port_80(mesh):
    redirecting = server("old.test", tls={"httpsRedirect": True})
    mesh.apply(gateway("front", server("shop.test"), redirecting), EDGE[1])
    eventually(lambda: at_gateway(mesh, "http://shop.test.:80/").pod == "ratings-v1")
    locations = [
        at_gateway(mesh, f"http://old.test{number}/a?b").headers["location"] for number in ("", ":80", ":8443")
    ]
    assert locations == ["https://old.test/a?b", "https://old.test/a?b", "https://old.test:8443/a?b"]


def test_services_for_http_and_for_grpc_share_a_port(mesh, client):
    web = service("a-web", "10.96.0.35", [port("http", 80, 7070)], selector={"app": "ratings"})
    mesh.apply(web, service("b-rpc", "10.96.0.36", [port("grpc", 7070)], selector={"app": "ratings"}))
    eventually(lambda: client.pod_over_grpc("b-rpc", 7070) == "ratings-v1")


def test_header_values_expand_envoys_variables(mesh, client):
    expected = {
        "dn=%DOWNSTREAM_PEER_SUBJECT%": "dn=",
        "%START_TIME(%C)%": "20",
        "%REQ(x-user?x-guest):2%": "ad",
        "%QUERY_PARAM(q)% %CEL(request.method)%": "1 GET",
        "5%% of %DOWNSTREAM_LOCAL_PORT%": "5% of 9080",
        "%DOWNSTREAM_PEER_SUBJEKT% %START_TIME(%n)% 5%": "%DOWNSTREAM_PEER_SUBJEKT% %START_TIME(%n)% 5%",
    }
    edits = {f"x-{number}": value for number, value in enumerate(expected)}
    mesh.apply(virtual_service("ratings", route("ratings", headers={"request": {"set": edits}})))
    seen = client.get("http://ratings:9080/?q=1", {"x-guest": "ada"}).seen
    assert {value: seen[name] for name, value in edits.items()} == expected
