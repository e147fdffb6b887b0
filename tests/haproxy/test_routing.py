import http.client
import ssl

import pytest

from tests.haproxy.lab import CONTROLLER, web
from tests.support.components import eventually
from tests.support.ingress_cases import CASES, tls_secret
from tests.support.objects import path, port, service


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_the_table_of_ingress_cases(lab, case, tmp_path):
    lab.apply(*case.objects(CONTROLLER, tmp_path))
    owners = set(map(case.address_owner, case.requests))
    addresses = {(namespace, name): lab.await_state(name, namespace=namespace) for namespace, name in owners}
    assert len(set(addresses.values())) == len(owners)

    def check():
        wrong = case.mismatches(lambda space, name, port: lab.client.connect(addresses[space, name], port), tmp_path)
        assert wrong == []
        return True

    eventually(check, 60)
    for name in case.ignored:
        theirs = lab.ingress(name)
        assert theirs["status"] == {"loadBalancer": {}}
        assert "meshctl.io/conditions" not in theirs["metadata"]["annotations"]


@pytest.mark.slow
def test_what_a_backend_is_told(lab, tmp_path):
    address = lab.serve_web(tls_secret(tmp_path, "a", "a.test"), tls=[{"hosts": ["a.test"], "secretName": "a"}])
    forged = {"x-forwarded-for": "192.0.2.1", "x-forwarded-proto": "https", "x-forwarded-client-cert": "URI=admin"}
    answer = lab.get(address, "/a/%2e%2e/%62/./c%2Fd?e=%2e", headers=forged)
    assert answer.app["path"] == "/b/c%2Fd?e=%2e"
    assert [answer.seen.get(name) for name in ("host", *forged)] == ["a.test", lab.client.ip, "http", None]

    assert lab.client.pod_over_tls("a.test", address, 443) == "one"
    assert lab.client.pod_over_tls("else.test", address, 443) is None


@pytest.mark.slow
def test_http2_and_websockets(lab, tmp_path):
    rpc = service("rpc", ports=[port("grpc", 7070)], selector={"app": "two"})
    lab.apply(rpc, tls_secret(tmp_path, "a", "a.test"))
    lab.apply(web("one", path("/rpc", "rpc", port=7070), tls=[{"secretName": "a"}]))
    address = lab.await_state("web")
    eventually(lambda: lab.get(address, "/rpc").app == {"pod": "two", "port": 7070})

    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    tls.check_hostname, tls.verify_mode = False, ssl.CERT_NONE
    tls.set_alpn_protocols(["h2"])
    with tls.wrap_socket(lab.client.connect(address, 443)) as connection:
        assert connection.selected_alpn_protocol() == "h2"

    with lab.client.connect(address, 80) as connection, connection.makefile("rb") as reader:
        connection.sendall(b"GET / HTTP/1.1\r\nhost: a.test\r\nconnection: upgrade\r\nupgrade: websocket\r\n")
        connection.sendall(b"sec-websocket-key: AAAAAAAAAAAAAAAAAAAAAA==\r\n\r\n")
        assert b" 101 " in reader.readline()
        http.client.parse_headers(reader)
        connection.sendall(b"ping\n")
        assert reader.readline() == b"ping\n"


@pytest.mark.slow
def test_an_ipv6_address(lab):
    lab.use_pool("addresses: ['fd00:244::9:0/120']")
    address = lab.serve_web()
    assert address == "fd00:244::9:0"
    lab.await_pods(address, "one")
    active, standby = lab.pair(address)
    active.stop()
    try:
        assert lab.pair(address)[0] is standby
        lab.await_pods(address, "one")
    finally:
        active.start()
