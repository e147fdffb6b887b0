"""Rules about a caller's identity, on real certificates, for HTTP and for a TCP server that speaks first."""

import pytest

from tests.support import echo
from tests.support.authorizers import GrpcAuthorizer, HttpAuthorizer
from tests.support.components import eventually
from tests.support.objects import port, security, service
from tests.support.policies import authentication, hears_greeting, listening, mesh_settings, policy, rule, settles
from tests.support.tokens import Signer

# `client` is book/client, `shop` is other/shop, and `legacy` has no certificate.
CALLERS = {"client", "shop", "legacy"}
CLUSTER = "outbound|9080||cases.book.svc.cluster.local"
RULES = [
    (rule({"principals": ["cluster.local/ns/book/sa/client"]}), {"client"}),
    (rule({"principals": ["cluster.local/ns/other/*", "cluster.local/ns/book/sa/clien"]}), {"shop"}),
    (rule({"principals": ["*"]}), {"client", "shop"}),
    (rule({"notPrincipals": ["*/sa/shop"]}), {"client", "legacy"}),
    (rule({"namespaces": ["other", "boo"]}), {"shop"}),
    (rule({"notNamespaces": ["b*", "*sa"]}), {"shop", "legacy"}),
    (rule({"serviceAccounts": ["client", "shop"]}), {"client"}),
    (rule({"notServiceAccounts": ["other/shop"]}), {"client", "legacy"}),
    (rule({"trustDomains": ["*.local"]}), {"client", "shop"}),
    (rule({"notTrustDomains": ["cluster", "*client"]}), CALLERS),
    (rule(when=("source.namespace", "*ok")), {"client"}),
    (rule(when=("source.serviceAccount", "other/shop")), {"shop"}),
]


@pytest.mark.parametrize("action", ["ALLOW", "DENY"])
def test_every_identity_field(secure_mesh, action):
    mesh, cases = secure_mesh, dict(enumerate(RULES, 9100))
    rules = [written | rule(ports=[str(number)]) for number, (written, _) in cases.items()]
    rules += [written | rule(ports=["9080"], paths=[f"/{number}"]) for number, (written, _) in cases.items()]
    ports = [port("http", 9080), *(port(f"tcp-{number}", number) for number in cases)]
    cases_service = service("cases", "10.96.0.99", ports, selector={"app": "reviews"})
    mesh.learn_addresses([cases_service])

    def admitted(case):
        protocol, number = case
        hosts = {name: "reviews-v1" if name == "legacy" else "cases.book" for name in CALLERS}
        if protocol == "tcp":
            return {name for name, host in hosts.items() if hears_greeting(mesh[name], host, number)}
        return {name for name, host in hosts.items() if mesh[name].get(f"http://{host}:9080/{number}").status == 200}

    with listening(mesh["reviews-v1"], dict.fromkeys(cases, echo.Greeter)):
        mesh.apply(cases_service, policy("each", *rules, action=action, app="reviews"))
        # Until then a call passes through to the cluster IP, where nothing answers, and takes ten seconds to fail.
        eventually(lambda: all(CLUSTER in mesh[name].cluster_names() for name in ("client", "shop")))
        mesh.wait_until_synced()
        callers = {number: each if action == "ALLOW" else CALLERS - each for number, (_, each) in cases.items()}
        settles(admitted, {(protocol, n): each for protocol in ("http", "tcp") for n, each in callers.items()})


def test_authorizers_and_key_servers_are_called_over_mutual_tls(secure_mesh):
    mesh, signer, host = secure_mesh, Signer("login"), "auth.other.svc.cluster.local"
    providers = [
        {"name": "http", "envoyExtAuthzHttp": {"service": host, "port": 9200, "includeHeadersInCheck": ["x-pass"]}},
        {"name": "grpc", "envoyExtAuthzGrpc": {"service": host, "port": 9201}},
    ]
    ports = [port("http", 9200), port("grpc", 9201), port("http-keys", 9202)]
    with listening(mesh["shop"], {9200: HttpAuthorizer, 9201: GrpcAuthorizer, 9202: signer.key_server()}):
        mesh.apply(
            security("PeerAuthentication", "strict", "other", mtls={"mode": "STRICT"}),
            service("auth", "10.96.0.98", ports, "other", selector={"app": "shop"}),
            mesh_settings(extensionProviders=providers),
            *(
                policy(n, rule(paths=[f"/{n}"]), app="reviews", action="CUSTOM", provider={"name": n})
                for n in ("http", "grpc")
            ),
        )
        # Last, since Envoy can crash if a policy changes while it fetches keys: see docs/reference/authorization.md.
        eventually(lambda: "outbound|9201||" in mesh["reviews-v1"].admin("/config_dump?resource=ecds_filters"))
        mesh.wait_until_synced()
        keys = signer.rule(jwksUri=f"http://{host}:9202/", presence="REQUIRED")
        mesh.apply(authentication("login", keys, app="reviews"))

        def status(case):
            return mesh["client"].get(f"http://reviews:9080/{case[0]}", signer.bearer() | {"x-pass": case[1]}).status

        settles(status, {("http", "yes"): 200, ("http", "no"): 401, ("grpc", "yes"): 200, ("grpc", "no"): 403})
