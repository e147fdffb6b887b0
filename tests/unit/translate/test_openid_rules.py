"""JWT rules that have only an issuer: what is fetched, what proxies get, and what the tools say with no network."""

import subprocess

import pytest

from controlplane.config.istio.request_authentication import key_set
from controlplane.model.addresses import is_forbidden
from controlplane.model.auth_policy import DiscoveredKeys, PendingKeys
from controlplane.translate.security.issuers import wanted_discoveries
from meshctl.tools.trace.request import parse_request
from meshctl.tools.trace.tracer import find_caller, trace
from tests.support.compiled import Compiled
from tests.support.control_plane import MESHCTL
from tests.support.objects import pod, service
from tests.support.policies import authentication, guard_of
from tests.support.tokens import Signer
from tests.support.traced import answer_of, mesh_of

DEX = Signer("http://dex.auth.svc.cluster.local:5556/dex")
URL = f"{DEX.issuer}/.well-known/openid-configuration"


@pytest.mark.parametrize(
    "address",
    """127.0.0.1 127.9.9.9 0.0.0.0 0.1.2.3 169.254.169.254 169.254.170.2 224.0.0.1 100.100.100.200 168.63.129.16
    192.0.0.192 :: ::1 fe80::1 fe80::1%eth0 ff02::1 fd00:ec2::254 fd00:ec2::23 fd20:ce::254 fd00:c1::a9fe:a9fe
    ::ffff:127.0.0.1 ::ffff:169.254.169.254 ::127.0.0.1 64:ff9b::169.254.169.254 64:ff9b:1::1
    2002:a9fe:a9fe::1""".split(),
)
def test_a_forbidden_address(address):
    assert is_forbidden(address)


@pytest.mark.parametrize(
    "address", "10.96.0.1 192.168.1.1 100.64.0.1 240.0.0.5 192.0.2.1 fd00:244::1 2001:db8::1 64:ff9b::192.0.2.1".split()
)
def test_an_address_that_an_issuer_may_have(address):
    assert not is_forbidden(address)


def test_rules_for_one_issuer_share_a_fetch_with_the_longest_timeout():
    rules = [{"issuer": DEX.issuer, "timeout": "9s"}, {"issuer": f"{DEX.issuer}/"}]
    others = [Signer("https://a.test").rule(), {"issuer": "https://b.test", "jwksUri": "http://b.test/"}]
    compiled = Compiled(authentication("login", *rules, *others))
    assert wanted_discoveries(compiled.compiler.db) == {URL: (9 * 10**9, "book")}
    assert compiled.problems() == []


@pytest.mark.parametrize(
    "rule",
    [
        *({"issuer": text} for text in ("dex", "a@b.test", "ftp://a.test", "http://a.test/?b", "http://a.test/#b")),
        *({"issuer": f"http://{host}/"} for host in ("localhost", "127.0.0.1:15014", "169.254.169.254", "[::1]")),
        {},
    ],
    ids=str,
)
def test_an_issuer_that_cannot_be_asked_is_a_warning_and_accepts_no_token(rule):
    compiled = Compiled(authentication("login", rule))
    assert compiled.problems() == [("UnusableValue", "spec.jwtRules[0]")]
    assert wanted_discoveries(compiled.compiler.db) == {} and guard_of(compiled).issuers[0].keys is None


def test_an_empty_issuer_does_not_stand_for_any_issuer():
    compiled = Compiled(authentication("login", DEX.rule() | {"issuer": ""}))
    assert compiled.problems() == [("InvalidField", "spec.jwtRules[0].issuer")]
    assert guard_of(compiled).issuers[0].keys is None


@pytest.mark.parametrize("mistake", [{"jwksUri": "keys"}, {"jwks": "{}"}, {"jwksUrl": "http://a.test/"}], ids=str)
def test_keys_that_are_written_wrongly_are_not_discovered_instead(mistake):
    compiled = Compiled(authentication("login", {"issuer": DEX.issuer, **mistake}))
    assert wanted_discoveries(compiled.compiler.db) == {} and guard_of(compiled).issuers[0].keys is None


def test_a_rule_follows_what_discovery_finds():
    compiled, jwks = Compiled(authentication("login", {"issuer": DEX.issuer})), key_set(DEX.jwks).text

    def outcome(found):
        compiled.compiler.stage_keys(URL, found)
        compiled.apply()
        return guard_of(compiled).issuers[0].keys, [(each.code, each.message) for each in compiled.diagnostics()]

    assert outcome(None) == (PendingKeys(URL), [])
    assert outcome(DiscoveredKeys("", "down", "wait")) == (
        None,
        [("MissingKeys", "down; the rule refuses every token")],
    )
    assert outcome(DiscoveredKeys(jwks)) == (jwks, [])
    stale = [("MissingKeys", "down; the keys that were fetched last stay in use")]
    assert outcome(DiscoveredKeys(jwks, "down", "wait")) == (jwks, stale)


def test_the_tools_assume_the_keys_and_say_so(tmp_path):
    pods = pod("client", ["10.244.0.11"], {"app": "client"}), pod("ratings-v1", ["10.244.0.31"], {"app": "ratings"})
    mesh = mesh_of(tmp_path, *pods, service("ratings", "10.96.0.30"), authentication("login", {"issuer": DEX.issuer}))

    def traced(**claims):
        request = parse_request("http://ratings:9080/", headers=DEX.bearer(**claims).items())
        return trace(mesh, find_caller(mesh, "client"), request)

    assert (answer_of(traced()), answer_of(traced(exp=1000))) == ("ratings-v1", 401)
    assert f"its signature is taken to be good: the keys are at {URL}" in repr(traced())
    for command in (["analyze"], ["describe", "pod", "ratings-v1", "-n", "book", "-f"]):
        printed = subprocess.run([*MESHCTL, *command, tmp_path], capture_output=True, text=True, check=True)
        assert f"can discover their keys, which is assumed: {DEX.issuer}" in printed.stdout + printed.stderr
    assert "by OpenID discovery, which is not tried here" in printed.stdout
