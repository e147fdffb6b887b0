"""Whose certificates the commands' client trusts."""

import contextlib
import socket
import ssl
import threading

import pytest

from controlplane.kube.access import Access, _tls_context
from controlplane.kube.blocking import BlockingClient
from controlplane.kube.proxy import ProxyUrl
from tests.support import certificates


@contextlib.contextmanager
def tls_server(pair):
    """Yields its port, and a list that gets the first line of the one request that it reads."""
    tls, lines = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), []
    tls.load_cert_chain(pair.certificate, pair.key)

    def serve():
        with contextlib.suppress(OSError), tls.wrap_socket(listener.accept()[0], server_side=True) as connection:
            lines.extend(connection.recv(4096).decode().splitlines()[:1])

    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.settimeout(10)
        thread = threading.Thread(target=serve)
        thread.start()
        yield listener.getsockname()[1], lines
        thread.join()


@pytest.fixture
def ca(tmp_path):
    return certificates.make(tmp_path, "ca", is_ca=True)


def client(ca, server, **more):
    return BlockingClient(Access(server, _tls_context(ca.certificate), list, **more), timeout=10)


def test_an_https_proxy_is_verified_with_the_clusters_ca(ca, tmp_path):
    pair = certificates.make(tmp_path, "proxy", ca, extensions=["subjectAltName=IP:127.0.0.1"])
    with tls_server(pair) as (port, lines), pytest.raises(OSError):
        client(ca, "https://api.test", proxy=ProxyUrl("https", "127.0.0.1", port)).send("GET", "/version")
    assert [line.split()[:2] for line in lines] == [["CONNECT", "api.test:443"]]


def test_a_name_that_is_only_in_the_common_name_is_refused(ca, tmp_path):
    pair = certificates.make(tmp_path, "api.test", ca, extensions=[])
    with tls_server(pair) as (port, lines), pytest.raises(OSError, match="Hostname mismatch"):
        client(ca, f"https://127.0.0.1:{port}", server_name="api.test").send("GET", "/version")
    assert lines == []
