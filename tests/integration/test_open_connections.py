"""Once `meshctl wait` calls a policy live, it holds for the connections that were open before."""

import contextlib
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support import echo
from tests.support.components import frozen
from tests.support.installation import Site
from tests.support.objects import security
from tests.support.policies import authentication, listening, policy, rule
from tests.support.tokens import Signer


@pytest.fixture
def make_live(secure_mesh):
    def apply(written):
        secure_mesh.apply(written)
        outcome = Site(secure_mesh.api).meshctl(
            "wait", "-n", "book", f"{written['kind']}/{written['metadata']['name']}"
        )
        assert outcome.status == 0, outcome
        return outcome

    return apply


@pytest.fixture
def held():
    with contextlib.ExitStack() as stack:
        yield stack.enter_context


def deny(*rules, **more):
    return policy("closed", *rules, app="reviews", action="DENY", **more)


def greeted(client, host, port):
    connection = client.connect(host, port)
    assert connection.recv(1000).startswith(b'{"pod"')
    return connection


def echoes(connection):
    with contextlib.suppress(ConnectionError):
        connection.sendall(b"hello\n")
        return connection.recv(100) == b"hello\n"
    return False


def drains(workload):
    return workload.stats("listener_manager.listener_(modified|in_place_updated)")


@pytest.mark.parametrize(
    ("written", "status"),
    [
        (deny(rule(ports=["9080"], methods=["GET"])), 403),
        (authentication("login", Signer("a").rule(presence="REQUIRED"), app="reviews"), 401),
    ],
    ids=["authorization", "token"],
)
def test_an_http_policy_holds_from_the_next_request_and_drains_nothing(secure_mesh, make_live, held, written, status):
    # The first policy that covers a port with no declared protocol changes how long its callers wait there.
    make_live(policy("earlier", rule(ports=["8080"], paths=["/none"]), app="reviews", action="DENY"))
    secure_mesh.wait_until_synced()
    callers = [
        (secure_mesh["client"], "http://reviews:9080/?delay=0.2"),
        (secure_mesh["legacy"], "http://reviews-v1:9080/"),
    ]
    pool = [held(caller.pooled(url)) for caller, url in callers for _ in range(12)]
    tcp, before = held(greeted(secure_mesh["client"], "reviews", 9000)), drains(secure_mesh["reviews-v1"])
    websocket = held(secure_mesh["client"].connect("reviews", 9080))
    websocket.sendall(b"GET / HTTP/1.1\r\nhost: reviews\r\nconnection: upgrade\r\nupgrade: websocket\r\n\r\n")
    assert websocket.recv(65536).startswith(b"HTTP/1.1 101")
    with ThreadPoolExecutor(len(pool)) as threads:
        assert {answer.status for answer in threads.map(lambda call: call(), pool)} == {200}
        make_live(written)
        assert {answer.status for answer in threads.map(lambda call: call(), pool)} == {status}
    assert echoes(tcp) and echoes(websocket) and drains(secure_mesh["reviews-v1"]) == before


def test_a_tcp_connection_that_is_refused_is_closed_by_then_and_no_other(secure_mesh, make_live, held):
    client, legacy = secure_mesh["client"], secure_mesh["legacy"]
    with listening(secure_mesh["reviews-v1"], {6005: echo.Greeter}):
        declared = [held(greeted(client, "reviews", 9000)), held(greeted(legacy, "reviews-v1", 9000))]
        undeclared, page = held(greeted(legacy, "reviews-v1", 6005)), held(legacy.pooled("http://reviews-v1:9080/"))
        make_live(deny(rule(ports=["9000"])))
        assert [echoes(each) for each in (*declared, undeclared)] == [False, False, True]
        make_live(deny(rule(ports=["9000", "6005"])))
        assert not echoes(undeclared) and page().status == 200


def test_strict_closes_plaintext_connections_and_leaves_those_with_mutual_tls(secure_mesh, make_live, held):
    mutual, plain = (held(greeted(secure_mesh[name], "10.244.0.21", 9000)) for name in ("client", "legacy"))
    page = held(secure_mesh["legacy"].pooled("http://reviews-v1:9080/"))
    assert page().status == 200
    make_live(security("PeerAuthentication", "strict", mtls={"mode": "STRICT"}))
    assert (echoes(mutual), echoes(plain)) == (True, False)
    with pytest.raises(ConnectionError):
        page()


def test_a_dry_run_that_is_made_real_is_not_live_until_it_is_enforced(secure_mesh, make_live):
    rules, site = rule(ports=["9080"]), Site(secure_mesh.api)
    assert "as a dry run that refuses nothing" in make_live(deny(rules, dry_run="true")).err
    with frozen(secure_mesh["reviews-v1"].envoy):
        secure_mesh.apply(deny(rules))
        assert site.meshctl("wait", "-n", "book", "ap/closed", "--timeout=0").status == 3
    assert "dry run" not in make_live(deny(rules)).err
    assert secure_mesh["client"].get("http://reviews:9080/").status == 403
