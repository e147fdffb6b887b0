"""What the compiler asks to have reviewed, and what it sends for each answer."""

import pytest
from msgspec.structs import replace

from controlplane.config.keys import ACCESS_REVIEW, DESTINATION_RULE
from controlplane.config.kinds import Parsed
from controlplane.config.mesh.mesh_config import CompilerSettings
from controlplane.model.proxy import Proxy
from controlplane.model.tls import SecretAccess
from controlplane.translate.proxies.scope import scope_of
from controlplane.translate.proxies.secret_access import wanted_reviews
from controlplane.translate.tables import SETTINGS
from controlplane.xds.resources import SDS
from tests.support import certificates, edge
from tests.support.compiled import Compiled
from tests.support.expired import certificate_until, start_of
from tests.support.objects import destination_rule, gateway, pod, secret, service_entry, sidecar, virtual_service

CLIENT = Proxy("client", "book", ("10.0.0.1",), is_authenticated=True)
RULE = destination_rule(
    "bank",
    host="bank.test",
    workloadSelector={"matchLabels": {"app": "client"}},
    trafficPolicy={"tls": {"mode": "MUTUAL", "credentialName": "bank"}},
)


def running(name, role="sidecar", namespace="book", **labels):
    written = pod(name, "10.0.0.1", {"app": name, "meshctl.io/proxy": role, **labels}, namespace)
    return written | {"spec": written["spec"] | {"serviceAccountName": name}}


@pytest.fixture(scope="module")
def entries(tmp_path_factory):
    pair = certificates.make(tmp_path_factory.mktemp("certificates"), "bank.test", is_ca=True)
    return pair.entries() | {"ca.crt": pair.certificate.read_text()}


@pytest.fixture
def compiled(entries):
    found = Compiled()
    found.compiler.db.stage(SETTINGS, None, CompilerSettings(derives_endpoints=True, reviews_secrets=True))
    secrets = (secret(name, entries, "book") for name in ("bank", "bank-cacert", "unnamed"))
    found.apply(*secrets, service_entry("bank", "bank.test", endpoints=["192.0.2.1"]), running("client"), RULE)
    return found


def wanted(compiled):
    return {f"{key.namespace}/{key.name}": names for key, names in wanted_reviews(compiled.compiler.db).items()}


@pytest.mark.parametrize(
    ("access", "words"),
    [
        (None, "has yet to say"),
        (SecretAccess(failure="it answers 403"), "it answers 403"),
        (SecretAccess(verdicts={"bank": False, "bank-cacert": True}), "may not read Secret book/bank;"),
        (SecretAccess(verdicts={"bank": True, "bank-cacert": False}), "may not read Secret book/bank-cacert;"),
        (SecretAccess(verdicts={"bank": True, "bank-cacert": True}), ""),
        (SecretAccess(reads_all=True), ""),
    ],
)
def test_nothing_is_sent_without_a_yes_for_every_secret(compiled, access, words):
    key = ACCESS_REVIEW.key("book", "client")
    compiled.compiler.stage({key: access and Parsed(key, access)})
    compiled.apply()
    assert compiled.names(SDS, CLIENT) == (set() if words else {"kubernetes://bank", "kubernetes://bank/ca"})
    assert [words in each.message for each in compiled.diagnostics()] == [True] * bool(words)


def test_only_what_a_proxy_could_be_sent_is_reviewed(compiled, entries):
    gateways = (running("edge", "gateway", each, istio="ingressgateway") for each in ("front", "istio-system"))
    secrets = (secret("site", entries, each) for each in ("front", "istio-system"))
    compiled.apply(running("bystander"), *gateways, *secrets, gateway("g", edge.https("*", credentialName="site")))
    assert wanted(compiled) == {"book/client": {"bank", "bank-cacert"}, "front/edge": {"site"}}


def test_the_mesh_s_default_sidecar_is_reviewed_in_every_namespace(compiled):
    ingress = {"port": {"number": 9443, "protocol": "TLS"}, "tls": {"mode": "SIMPLE", "credentialName": "unnamed"}}
    compiled.apply(sidecar("default", namespace="istio-system", ingress=[ingress]), delete=[RULE])
    assert wanted(compiled) == {"book/client": {"unnamed"}}
    assert any("book/client may read Secret book/unnamed" in each.message for each in compiled.diagnostics())


def test_sidecars_that_need_no_secret_share_their_config_whatever_their_accounts(compiled):
    compiled.apply(running("a"), running("b"))
    one, other = (scope_of(compiled.compiler.db, replace(CLIENT, name=name)) for name in "ab")
    assert one == other


@pytest.mark.parametrize("may_read", [False, True])
def test_a_status_has_nothing_from_a_secret_that_another_namespaces_gateway_may_not_read(compiled, may_read):
    key = ACCESS_REVIEW.key("front", "edge")
    compiled.compiler.stage({key: Parsed(key, SecretAccess(verdicts={"bank": may_read}))})
    compiled.compiler.stage_time(start_of(2030).timestamp())
    route = {"route": [{"destination": {"host": "bank.test"}}]}
    compiled.apply(
        running("edge", "gateway", "front", istio="ingressgateway"),
        secret("bank", certificate_until(2020), "front"),
        gateway("g", {"port": {"number": 80, "name": "http", "protocol": "HTTP"}, "hosts": ["*"]}),
        virtual_service("bank", route, hosts=["bank.test"], gateways=["g"]),
        destination_rule("bank", host="bank.test", trafficPolicy=RULE["spec"]["trafficPolicy"]),
    )
    codes = [each.code for each in compiled.diagnostics() if each.subject.is_a(DESTINATION_RULE)]
    assert codes == ["ExpiredCertificate" if may_read else "MissingSecret"]


@pytest.mark.parametrize(("name", "absent"), [("front/site", []), ("book/site", ["Secret book/site"])])
def test_no_secret_could_mend_a_name_in_another_namespace(compiled, name, absent):
    """So `analyze` reports it even for files that hold no Secret."""
    compiled.apply(
        RULE | {"spec": RULE["spec"] | {"trafficPolicy": {"tls": {"mode": "MUTUAL", "credentialName": name}}}}
    )
    assert {(each.code, *map(str, each.absent)) for each in compiled.diagnostics()} == {("MissingSecret", *absent)}
    assert compiled.names(SDS, CLIENT) == set()
