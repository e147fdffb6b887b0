"""Each way to the API server (a request, a list, a watch, a port-forward) does as kubectl does."""

import base64
import hashlib
import http.client
import http.server
import json
import ssl
import threading
from datetime import datetime
from ipaddress import ip_address

import pytest
import uvloop
from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from controlplane.errors import UserError
from controlplane.kube import blocking
from controlplane.kube.client import API_FAILURES, KubeClient
from meshctl.errors import CommandError
from meshctl.kube import KubeCluster, PodRef
from tests.support import certificates
from tests.support.proxies import proxy

FAILURES = (CommandError, *API_FAILURES)


class Api(http.server.BaseHTTPRequestHandler):
    """Refuses with each of the server's `refusals` in turn, and then agrees."""

    def do_GET(self):
        self.server.requests += 1
        content = {"kind": "PodList", "metadata": {}, "items": [{}], "type": "ADDED", "object": {}}
        status, headers, body = 200, {}, json.dumps(content).encode() + b"\n"
        if self.server.refusals:
            status, delay = self.server.refusals.pop(0)
            headers, body = {"Retry-After": delay} if delay else {}, b'{"message": "busy"}'
        elif key := self.headers["Sec-WebSocket-Key"]:
            digest = hashlib.sha1(f"{key}258EAFA5-E914-47DA-95CA-C5AB0DC85B11".encode()).digest()
            accept = base64.b64encode(digest).decode()
            status, body = 101, b""
            headers = {"Upgrade": "websocket", "Connection": "Upgrade", "Sec-WebSocket-Accept": accept}
        self.send_response_only(status)
        for name, value in (headers | {"Content-Length": len(body)}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)


def request(kubeconfig):
    assert KubeCluster(kubeconfig, None).get("/pods", "pods")["kind"] == "PodList"


def listing(kubeconfig):
    assert KubeCluster(kubeconfig, None).all_items("/pods", "pods") == [{}]


def port_forward(kubeconfig):
    with KubeCluster(kubeconfig, None).port_forward(PodRef("a", "book"), 15000):
        pass


def watch(kubeconfig):
    async def events():
        async with KubeClient(kubeconfig, None) as client:
            return [kind async for kind, _ in client.watch("/pods", "", "1")]

    assert uvloop.run(events()) == ["OPENED", "ADDED"]


every_way = pytest.mark.parametrize("way", [request, listing, port_forward, watch])
every_commands_way = pytest.mark.parametrize("way", [request, listing, port_forward])


@pytest.fixture(scope="module")
def pki(tmp_path_factory):
    """A CA like those of older EKS and GKE clusters, with an intermediate, and a certificate from that."""
    folder, made, keys = tmp_path_factory.mktemp("pki"), {}, {}
    names = x509.SubjectAlternativeName([x509.DNSName("api.test"), x509.IPAddress(ip_address("127.0.0.1"))])
    for name, issuer in {"root": "root", "issuer": "root", "leaf": "issuer", "other": "other"}.items():
        keys[name] = key = ec.generate_private_key(ec.SECP256R1())
        subjects = (x509.Name.from_rfc4514_string(f"CN={each}.test") for each in (issuer, name))
        builder = x509.CertificateBuilder(*subjects, key.public_key(), 1, datetime(2020, 1, 1), datetime(2120, 1, 1))
        builder = builder.add_extension(names if name == "leaf" else x509.BasicConstraints(True, None), name != "leaf")
        chain = builder.sign(keys[issuer], hashes.SHA256()).public_bytes(Encoding.PEM)
        made[name] = pair = certificates.Pair(folder / f"{name}.crt", folder / f"{name}.key")
        pair.certificate.write_bytes(chain + (made[issuer].certificate.read_bytes() if name == "leaf" else b""))
        pair.key.write_bytes(key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()))
    return made


@pytest.fixture(autouse=True)
def strict_by_default(monkeypatch):
    """As in Python 3.13 and later."""
    create = ssl.create_default_context

    def strict(*arguments, **options):
        tls = create(*arguments, **options)
        tls.verify_flags |= ssl.VERIFY_X509_STRICT
        return tls

    monkeypatch.setattr(ssl, "create_default_context", strict)


@pytest.fixture
def api(pki, tmp_path):
    def kubeconfig(host="127.0.0.1", ca="root", **fields):
        cluster = {"server": f"https://{host}:{server.server_port}", "certificate-authority": str(pki[ca].certificate)}
        content = {
            "current-context": "c",
            "contexts": [{"name": "c", "context": {"cluster": "c", "user": "u"}}],
            "clusters": [{"name": "c", "cluster": cluster | {k.replace("_", "-"): v for k, v in fields.items()}}],
            "users": [{"name": "u", "user": {"token": "t"}}],
        }
        (tmp_path / "kubeconfig").write_text(json.dumps(content))
        return str(tmp_path / "kubeconfig")

    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(*pki["leaf"])
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Api) as server:
        server.socket = tls.wrap_socket(server.socket, server_side=True)
        server.kubeconfig, server.refusals, server.requests = kubeconfig, [], 0
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def test_pythons_own_default_refuses_this_ca(api, pki):
    tls = ssl.create_default_context(cafile=pki["root"].certificate)
    with pytest.raises(ssl.SSLError, match="Missing Authority Key Identifier"):
        http.client.HTTPSConnection(*api.server_address, context=tls).connect()


@every_way
@pytest.mark.parametrize("ca", ["root", "issuer"])
def test_a_ca_needs_no_key_identifiers_and_need_not_be_a_root(api, way, ca):
    way(api.kubeconfig(ca=ca))


@every_way
@pytest.mark.parametrize("is_proxied", [False, True])
@pytest.mark.parametrize("wrong", [{"ca": "other"}, {"tls_server_name": "leaf.test"}])
def test_the_issuer_and_the_name_are_still_verified(api, way, wrong, is_proxied):
    with proxy() as socks, pytest.raises(FAILURES, match="certificate verify failed"):
        way(api.kubeconfig(**wrong, **({"proxy_url": f"socks5://127.0.0.1:{socks.port}"} if is_proxied else {})))
    assert api.requests == 0


@every_way
@pytest.mark.parametrize("scheme", ["socks5", "socks5h", "http"])
def test_the_proxy_is_used_whatever_no_proxy_says_and_looks_up_the_name(api, way, scheme, monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    with proxy(b"ada:p@ss") as server:
        url = f"{scheme}://ada:p%40ss@127.0.0.1:{server.port}"
        way(api.kubeconfig("localhost", proxy_url=url, tls_server_name="api.test"))
    assert server.asked_for == ["localhost"]


@every_way
@pytest.mark.parametrize("scheme", ["socks5", "http"])
def test_a_proxy_that_refuses_is_not_gone_around_and_the_password_is_not_shown(api, way, scheme):
    with proxy(b"ada:right") as server, pytest.raises(FAILURES, match=r"407|authentication failure") as failure:
        way(api.kubeconfig(proxy_url=f"{scheme}://ada:s3cret@127.0.0.1:{server.port}"))
    assert api.requests == 0 and "s3cret" not in str(failure.value)


@pytest.mark.parametrize("url", ["ftp://ada:s3cret@127.0.0.1", "socks5://", "socks5://127.0.0.1:port"])
def test_a_proxy_url_that_kubectl_refuses(api, url):
    with pytest.raises(UserError, match=r"^the kubeconfig's proxy-url.*socks5 URL$"):
        request(api.kubeconfig(proxy_url=url))


@pytest.fixture
def waits(monkeypatch):
    monkeypatch.setattr(blocking, "sleep", (seconds := []).append)
    return seconds


@every_commands_way
def test_retry_after_is_honoured(api, waits, way):
    api.refusals += [(429, "2"), (503, "0"), (500, "7")]
    way(api.kubeconfig())
    assert waits == [2, 0, 7]


@every_commands_way
@pytest.mark.parametrize(
    ("refusal", "expected"),
    [
        ((429, "1"), [1] * 10),
        ((429, "25"), [25, 25]),
        ((503, "3600"), []),
        ((503, ""), []),
        ((429, "soon"), []),
        ((409, "1"), []),
    ],
)
def test_but_only_within_limits(api, waits, way, refusal, expected):
    api.refusals += [refusal] * 20
    with pytest.raises(CommandError, match="busy"):
        way(api.kubeconfig())
    assert (waits, api.requests) == (expected, len(expected) + 1)
