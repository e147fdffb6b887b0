"""The mesh's settings for paths, retries and headers, changed under running Envoys."""

import pytest

from controlplane.model.route import normalized
from tests.support import echo
from tests.support.components import eventually
from tests.support.objects import gateway, port, route, service, virtual_service
from tests.support.policies import listening, mesh_settings, policy, rule, settles

pytestmark = pytest.mark.sotw_is_slow
EDGE = gateway("front"), virtual_service("edge", route("ratings"), hosts=["*"], gateways=["front"])
WRITTEN = "/a/../b//c%2Fd/%65"
ADDED = ("envoy-attempt-count", "forwarded-host", "forwarded-port")
DISGUISES = ("/admin", "//admin", "/x/../admin", "/%61dmin", "/x/..%2Fadmin", "/x\\..\\admin", "/x/%2e%2e/admin")


@pytest.mark.parametrize(
    ("mode", "path"),
    [
        ("NONE", WRITTEN),
        ("BASE", "/b//c%2Fd/e"),
        ("MERGE_SLASHES", "/b/c%2Fd/e"),
        ("DECODE_AND_MERGE_SLASHES", "/b/c/d/e"),
    ],
)
def test_paths_are_normalised_before_rules_and_no_mode_escapes_a_policy(mesh, client, mode, path):
    rules = virtual_service("reviews", route("reviews", "v2", match=[{"uri": {"exact": path}}]), route("reviews", "v1"))
    denial = policy("admin", rule(paths=["/admin"], ports=["9080"]), action="DENY")
    mesh.apply(rules, denial, mesh_settings(pathNormalization={"normalization": mode}))

    def arrival():
        answer = client.get(f"http://reviews:9080{WRITTEN}")
        return answer.pod, answer.app["path"]

    eventually(lambda: arrival() == ("reviews-v2", path))
    assert normalized(WRITTEN, mode) == path
    expected = dict.fromkeys(DISGUISES, 403) | {"/public": 200, "/admin%00": 403 if mode == "NONE" else 400}
    settles(lambda path: mesh["legacy-v1"].get(f"http://ratings-v1:9080{path}").status, expected)


def test_the_default_retry_policy_is_for_rules_that_have_none(mesh, client):
    own = virtual_service("reviews", route("reviews", retries={"attempts": 1, "retryOn": "5xx"}))
    mesh.apply(own, mesh_settings(defaultHttpRetryPolicy={"attempts": 3, "retryOn": "5xx"}))
    settles(lambda host: len(client.get(f"http://{host}:9080/?status=500").deliveries), {"ratings": 4, "reviews": 2})
    assert client.get("http://ratings:9080/?status=500&times=2").seen["x-envoy-attempt-count"] == "3"


class AsSent(echo.Http1):
    """Reports the names of the headers in the case in which they came."""

    def end_headers(self):
        self.send_header("x-names", " ".join(self.headers))
        super().end_headers()


def test_proxy_headers(mesh, client):
    named = service("named", "10.96.0.37", [port("http", 6100)], selector={"app": "ratings"})
    rewritten = virtual_service("named", route("named", rewrite={"authority": "other.test"}))
    headers = {
        "server": {"value": "shop"},
        **{name: {"disabled": True} for name in ("requestId", "attemptCount", "envoyDebugHeaders")},
        **{name: {"enabled": True} for name in ("xForwardedHost", "xForwardedPort")},
        "preserveHttp1HeaderCase": True,
    }

    def observed():
        answer = client.get("http://named:6100/", {"SOAPAction": "a"})
        return {
            "server": answer.headers["server"].partition("/")[0],
            "debug": "x-envoy-upstream-service-time" in answer.headers,
            "id": "x-request-id" in answer.seen,
            "case": "SOAPAction" in answer.headers["x-names"],
            **{name: answer.seen.get(f"x-{name}") for name in ADDED},
        }

    with listening(mesh["ratings-v1"], {6100: AsSent}):
        mesh.apply(named, rewritten)
        usual = {"server": "BaseHTTP", "debug": True, "id": True, "case": False, "envoy-attempt-count": "1"}
        settles(lambda _: observed(), {"": usual | {"forwarded-host": None, "forwarded-port": None}})
        mesh.apply(named, rewritten, *EDGE, mesh_settings(defaultConfig={"proxyHeaders": headers}))
        changed = {"server": "shop", "debug": False, "id": False, "case": True, "envoy-attempt-count": None}
        settles(lambda _: observed(), {"": changed | {"forwarded-host": "named:6100", "forwarded-port": "6100"}})
    answer = eventually(lambda: mesh["outside"].get("http://shop.test/", via="gateway", port=18080))
    assert (answer.headers["server"], answer.seen["x-forwarded-port"]) == ("shop", "18080")
