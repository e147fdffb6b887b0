"""OpenID discovery from one private namespace to servers in another, and in its own."""

import asyncio
import contextlib
import json
import ssl

import pytest

from controlplane.config.istio.request_authentication import key_set
from controlplane.sources import openid
from controlplane.sources.openid_client import DiscoveryFailed, discover_keys
from meshctl.demo.sandbox import HUB_V4, HUB_V6, Network
from tests.support import certificates, echo
from tests.support.compiled import Compiled
from tests.support.components import require_namespaces
from tests.support.policies import authentication
from tests.support.tokens import OpenIdProvider, Signer

ADDRESS = "10.244.0.71"
SIGNER = Signer(f"http://{ADDRESS}:5556/dex")
DOCUMENT, KEYS, SECRET = "/dex/.well-known/openid-configuration", "/dex/keys", "s3cret"
URL = f"http://{ADDRESS}:5556{DOCUMENT}"


class Lab:
    """`issuer` is on another machine than the client, in plaintext and over TLS. `own` is on the client's."""

    def __init__(self, folder, stack):
        self.network = stack.enter_context(contextlib.closing(Network(ipv6=True)))
        self.issuer, self.own = OpenIdProvider(SIGNER), OpenIdProvider(SIGNER)
        self.pages = dict(self.issuer.pages)
        self.root = certificates.make(folder, "root", is_ca=True)
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain(*certificates.make(folder, "a", self.root, extensions=[f"subjectAltName=IP:{ADDRESS}"]))
        other = self.network.join(ADDRESS, "fd00:244::71")
        for place, *server in (
            (other, ("::", 5556), self.issuer.handler(), None),
            (other, ("::", 5557), self.issuer.handler(), tls),
            (self.network.hub, ("::", 5556), self.own.handler(), None),
        ):
            stack.callback(place.call(lambda server=server: echo.Server("issuer", *server)).start().stop)

    def run(self, coroutine):
        return self.network.hub.call(lambda: asyncio.run(coroutine))

    def keys(self, url=URL, ca_bundle=b"", seconds=30):
        return self.run(discover_keys(url, ca_bundle, seconds, asyncio.Semaphore()))

    def failure(self, *args, **options):
        with pytest.raises(DiscoveryFailed) as raised:
            self.keys(*args, **options)
        assert raised.value.hint and SECRET not in f"{raised.value} {raised.value.hint}"
        return str(raised.value)


@pytest.fixture(scope="module")
def _lab(tmp_path_factory):
    require_namespaces()
    with contextlib.ExitStack() as stack:
        yield Lab(tmp_path_factory.mktemp("openid"), stack)


@pytest.fixture
def lab(_lab):
    _lab.issuer.pages = dict(_lab.pages)
    yield _lab
    assert _lab.own.asked == []


def ok(content):
    return 200, {}, content if isinstance(content, str) else json.dumps(content)


def moved(url):
    return 302, {"location": url}, ""


def test_only_public_keys_are_kept_and_in_one_order(lab):
    other, found = Signer("other"), set()
    keys = [SIGNER.key | {"d": SECRET}, other.key, {"kty": "oct", "k": SECRET}]
    lab.issuer.pages[KEYS] = moved("/elsewhere")
    for listed in (keys, keys[::-1]):
        lab.issuer.pages["/elsewhere"] = ok({"keys": listed, "note": SECRET})
        found.add(lab.keys(f"http://[fd00:244::71]:5556{DOCUMENT}"))
    [jwks] = found
    assert json.loads(jwks) == {"keys": sorted([SIGNER.key, other.key], key=lambda key: key["x"])}


@pytest.mark.parametrize(
    ("path", "page", "reason"),
    [
        (DOCUMENT, (500, {}, SECRET), "discovery document is answered with 500"),
        (DOCUMENT, ok(SECRET), "discovery document is not JSON"),
        (DOCUMENT, ok("[" * 200_000), "discovery document is not JSON"),
        (DOCUMENT, ok(" " * 2**20), "discovery document is larger than 256 KiB"),
        (DOCUMENT, (200, {"content-length": "99"}, SECRET), "discovery document cannot be fetched"),
        (DOCUMENT, (200, {"content-length": SECRET}, ""), "discovery document cannot be fetched"),
        (DOCUMENT, moved(DOCUMENT), "discovery document is redirected more than 3 times"),
        (DOCUMENT, ok([SECRET]), "key set has no http or https URL"),
        (DOCUMENT, ok({"jwks_uri": f"file:///{SECRET}"}), "key set has no http or https URL"),
        (DOCUMENT, ok({"jwks_uri": f"http://[{SECRET}/"}), "key set has no http or https URL"),
        (DOCUMENT, ok({"jwks_uri": f"http://{ADDRESS}:1/{SECRET}"}), "key set cannot be fetched"),
        (KEYS, ok({"token": SECRET}), "key set cannot be used: the key set has no list of keys"),
        (KEYS, ok({"keys": [{"kty": SECRET}]}), "key set cannot be used: key 0 cannot be used: it is not an RSA"),
        (KEYS, ok({"keys": [SIGNER.key] * 101}), "key set cannot be used: the key set has more than 100 keys"),
    ],
    ids=lambda value: "" if isinstance(value, tuple) else value,
)
def test_a_bad_answer_is_explained_and_not_quoted(lab, path, page, reason):
    lab.issuer.pages[path] = page
    assert lab.failure().startswith(f"the issuer's {reason}")


def test_a_server_that_never_answers(lab):
    lab.issuer.pages[DOCUMENT] = None
    assert lab.failure(seconds=0.1) == "the issuer's discovery document does not arrive in time"


@pytest.mark.parametrize(
    "host", ["127.0.0.1", "localhost", "[::1]", "[::ffff:7f00:1]", "0.0.0.0", "0x7f.1", HUB_V4, f"[{HUB_V6}]"]
)
def test_the_control_planes_own_ports_are_not_called(lab, host):
    refusal, own = "is at an address that the control plane does not call", f"http://{host}:5556"
    assert lab.failure(own + DOCUMENT).endswith(refusal)
    for page in (moved(own + DOCUMENT), ok({"jwks_uri": own + KEYS})):
        lab.issuer.pages[DOCUMENT] = page
        assert lab.failure().endswith(refusal)


def test_tls_is_verified_and_never_left(lab):
    url, root = f"https://{ADDRESS}:5557{DOCUMENT}", lab.root.certificate.read_bytes()
    assert lab.failure(url, root).endswith("key set leads from https to http")
    lab.issuer.pages[DOCUMENT] = ok({"jwks_uri": f"https://{ADDRESS}:5557{KEYS}"})
    assert lab.keys(url, root) == key_set(SIGNER.jwks).text
    assert lab.failure(url).endswith("certificate is not trusted")
    assert lab.failure(f"https://[fd00:244::71]:5557{DOCUMENT}", root).endswith("certificate is not trusted")


def test_keys_are_retried_refreshed_kept_through_an_outage_and_dropped_with_their_rule(lab, monkeypatch):
    for name in ("REFRESH_SECONDS", "FIRST_RETRY_SECONDS", "LONGEST_RETRY_SECONDS"):
        monkeypatch.setattr(openid, name, 0.01)
    login, rotated = authentication("login", {"issuer": SIGNER.issuer, "timeout": "30s"}), Signer(SIGNER.issuer)
    compiled = Compiled(login)

    async def follow():
        published, seen = asyncio.Queue(), []
        source = openid.OpenIdSource(compiled.compiler.db, lambda _, keys: published.put_nowait(keys))
        async with asyncio.TaskGroup() as tasks:
            running = tasks.create_task(source.run())
            for page in ((503, {}, ""), ok(SIGNER.jwks), (503, {}, ""), ok(rotated.jwks)):
                lab.issuer.pages[KEYS] = page
                keys = await published.get()
                seen.append((keys.jwks, bool(keys.failure)))
            compiled.apply(delete=[login])
            assert await published.get() is None
            running.cancel()
        return seen

    first, second = (key_set(signer.jwks).text for signer in (SIGNER, rotated))
    assert lab.run(follow()) == [("", True), (first, False), (first, True), (second, False)]
