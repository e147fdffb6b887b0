"""Endpoints change through the runtime socket, and rules through a checked reload. Neither fails a request."""

import contextlib
import http.client
import os
import signal
import threading

import pytest

from tests.haproxy.lab import listed, web
from tests.support import certificates
from tests.support.components import eventually
from tests.support.ingress_cases import send, tls_secret
from tests.support.load import steady_load
from tests.support.objects import path, secret

TLS = [{"hosts": ["a.test"], "secretName": "a"}]


@contextlib.contextmanager
def no_failover(lab, address):
    """On a busy machine the standby may miss a third of a second of adverts, and take over."""
    standby = lab.pair(address)[1].pid(address, "vrrp")
    os.kill(standby, signal.SIGSTOP)
    try:
        yield
    finally:
        os.kill(standby, signal.SIGCONT)


@contextlib.contextmanager
def no_request_fails(lab, address):
    """POSTs, which nothing retries: on new connections, on connections that are kept, and slow ones."""
    own, kept = threading.local(), []

    def on_kept_connection():
        if not hasattr(own, "client"):
            own.client = http.client.HTTPConnection("a.test")
            kept.append(own.client)
        own.client.sock = own.client.sock or lab.client.connect(address, 80)  # After `Connection: close`.
        own.client.request("POST", "/")
        response = own.client.getresponse()
        response.read()
        return response

    with (
        no_failover(lab, address),
        steady_load(lambda: lab.get(address, method="POST"), threads=2) as on_new,
        steady_load(on_kept_connection, threads=2) as on_kept,
        steady_load(lambda: lab.get(address, "/?delay=0.3", method="POST"), threads=1) as slow,
    ):
        yield
    for each in kept:
        each.close()
    print(f"{len(on_new)} requests on new connections, {len(on_kept)} on kept ones, {len(slow)} slow ones")
    assert [set(each) for each in (on_new, on_kept, slow)] == [{200}] * 3


def servers(node, address):
    """Whether each is enabled, by its address."""
    rows = (line.split() for line in node.ask(address, "show servers state").splitlines()[2:] if line)
    return {row[4]: row[6] == "0" for row in rows}


def test_endpoints_change_with_no_reload(lab):
    def written(node):
        config = (node.state / address / "haproxy.cfg").read_text()
        return [name for name in ("one", "two", "three") if lab[name].ip in config]

    address = lab.serve_web(*listed(lab["one"]), to="listed")
    lab.await_pods(address, "one")
    nodes = lab.pair(address)
    workers = [each.worker(address) for each in nodes]
    with no_request_fails(lab, address):
        for names in (["one", "two"], ["three"], ["one"], ["two", "three"]):
            lab.apply(listed(*(lab[each] for each in names))[1])
            lab.await_pods(address, *names)
    for node in nodes:
        eventually(lambda node=node: written(node) == ["two", "three"])
        assert {ip for ip, is_enabled in servers(node, address).items() if is_enabled} == {
            lab["two"].ip,
            lab["three"].ip,
        }
    lab.apply(*listed())
    lab.await_pods(address, 503)
    assert [each.worker(address) for each in nodes] == workers


@pytest.mark.slow
def test_an_endpoint_that_is_the_virtual_address_makes_no_loop(lab):
    address = lab.serve_web(*listed(lab["one"]), to="listed")
    _, endpoints = listed(lab["one"])
    endpoints["endpoints"][0]["addresses"], endpoints["ports"][0]["port"] = [address], 80
    lab.apply(endpoints)
    lab.await_pods(address, 508)


@pytest.mark.slow
def test_a_server_that_is_removed_finishes_its_requests_and_is_then_deleted(lab):
    address = lab.serve_web(*listed(lab["one"]), to="listed")
    active, _ = lab.pair(address)
    with lab.client.connect(address, 80) as connection, connection.makefile("rb") as reader:
        connection.sendall(b"POST / HTTP/1.1\r\nhost: a.test\r\ncontent-length: 1\r\nconnection: close\r\n\r\n")
        lab.apply(*listed(lab["two"]))
        lab.await_pods(address, "two")
        connection.sendall(b"x")
        assert b'"pod": "one"' in reader.read()
    eventually(lambda: servers(active, address) == {lab["two"].ip: True}, 120)


@pytest.mark.parametrize("changes", [3, pytest.param(50, marks=pytest.mark.slow)])
def test_rules_change_under_load_and_fail_no_request(lab, changes):
    address = lab.serve_web()
    lab.await_pods(address, "one")
    active, _ = lab.pair(address)
    workers = {active.worker(address)}
    with no_request_fails(lab, address):
        for number in range(changes):
            lab.apply(web(("one", "two")[number % 2], path(f"/{number}", "three")))
            lab.await_pods(address, "three", asked=f"/{number}")
            workers.add(active.worker(address))
    assert len(workers) == changes + 1
    eventually(lambda: workers & set(active.programs(address)) == {active.worker(address)}, 90)


@pytest.mark.slow
def test_a_new_certificate_is_served(lab, tmp_path):
    address = lab.serve_web(tls_secret(tmp_path, "a", "a.test"), tls=TLS)
    renewed = tls_secret(tmp_path, "renewed", "a.test")
    with no_request_fails(lab, address):
        lab.apply(renewed | {"metadata": {"name": "a", "namespace": "book"}})
        eventually(lambda: send(lab.client.connect(address, 443), "https://a.test/", tmp_path) == ("one", "renewed"))


@pytest.mark.slow
def test_rules_that_haproxy_refuses_are_reported_and_the_old_ones_stay(lab, tmp_path):
    address = lab.serve_web(*listed(lab["one"]), to="listed")
    workers = [each.worker(address) for each in lab.nodes.values()]
    weak = certificates.make(tmp_path, "weak", is_ca=True, key="rsa:512")
    entries = certificates.make(tmp_path, "a.test", issuer=weak).entries()
    entries["tls.crt"] += weak.certificate.read_text()
    with no_request_fails(lab, address):
        lab.apply(secret("a", entries, "book"), web("listed", path("/new", "three"), tls=TLS))
        assert lab.await_state("web", "Failed", "node2: haproxy refuses") == address
        lab.await_pods(address, "one", asked="/new")
        lab.apply(*listed(lab["two"]))
        lab.await_pods(address, "two")
        assert [each.worker(address) for each in lab.nodes.values()] == workers

        lab.apply(secret("a", certificates.make(tmp_path, "a.test").entries(), "book"))
        assert lab.await_state("web") == address
        lab.await_pods(address, "three", asked="/new")
