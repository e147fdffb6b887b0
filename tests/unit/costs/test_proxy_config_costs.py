"""A pod's own settings cost the listeners that speak HTTP, once for all pods that have the same ones."""

import pytest

from controlplane.model.proxy import Proxy
from controlplane.xds.resources import CDS, EDS, LDS, RDS
from tests.support.compiled import Compiled
from tests.support.objects import annotated, pod, port, service
from tests.support.work import steps

HEADERS = "proxyHeaders: {server: {value: %s}}"


def mesh(texts, services=10):
    pods = [pod("a", f"10.244.0.{n}", {"app": "a"}, f"team-{n}") for n in range(len(texts))]
    compiled = Compiled(
        *(annotated(each, {"proxy.istio.io/config": text}) for each, text in zip(pods, texts, strict=True)),
        *(service(f"s{n}", f"10.96.1.{n}", [port("http", 9080), port("tcp", 9000)]) for n in range(services)),
    )
    return compiled, [Proxy("a", f"team-{n}", (f"10.244.0.{n}",)) for n in range(len(texts))]


def copied(compiled, one, other):
    """The outbound resources that two proxies do not hold as one object."""
    views = [(kind, compiled.snapshot(one)[kind], compiled.snapshot(other)[kind]) for kind in (CDS, EDS, LDS)]
    names = {name for _, own, theirs in views for name in own.names() if own.get(name) is not theirs.get(name)}
    return {name for name in names if "nbound" not in name}


@pytest.mark.parametrize(
    ("texts", "expected"),
    [
        (["", "holdApplicationUntilProxyStarts: true\nproxyHeaders: {requestId: {disabled: false}}"], set()),
        (["", "tracing: {sampling: 5}\ngatewayTopology: {numTrustedProxies: 1}"], set()),
        ([HEADERS % "a", '{"proxyHeaders": {"server": {"value": "a"}}, "concurrency": 2}'], set()),
        ([HEADERS % "a", HEADERS % "b"], {"0.0.0.0_9080"}),
    ],
)
def test_pods_share_all_that_their_settings_do_not_change(texts, expected):
    compiled, (one, other) = mesh(texts)
    assert copied(compiled, one, other) == expected
    assert compiled.snapshot(one)[RDS].get("9080").version == compiled.snapshot(other)[RDS].get("9080").version


def test_a_header_of_routes_leaves_the_clusters_shared():
    compiled, (one, other) = mesh(["", "proxyHeaders: {attemptCount: {disabled: true}}"])
    assert [name for name in copied(compiled, one, other) if name.startswith("outbound|")] == []


def test_a_new_service_costs_little_more_where_every_namespace_has_settings_of_its_own():
    def cost(texts):
        compiled, proxies = mesh(texts, services=40)
        for proxy in proxies:
            compiled.snapshot(proxy)
        return steps(lambda: compiled.apply(service("new", "10.96.2.1", [port("http", 9080), port("tcp", 9000)])))

    own, same = cost([HEADERS % f"team-{n}" for n in range(20)]), cost([""] * 20)
    assert own < 1.5 * same
