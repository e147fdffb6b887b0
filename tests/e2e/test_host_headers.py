"""Which host a Host header means. A sidecar on demand must agree with Envoy, from the first request on."""

import pytest

from tests.support.objects import service_entry, virtual_service

pytestmark = pytest.mark.sotw_is_slow


def teapot(host, **more):
    return virtual_service("teapot", {"directResponse": {"status": 418}, **more}, hosts=[host])


@pytest.mark.parametrize(
    ("host", "header"),
    [
        pytest.param("empty-port.test", "empty-port.test:", id="empty port"),
        pytest.param("named-port.test", "Named-Port.test:http", id="named port"),
        pytest.param("*.long.test", "a." * 3000 + "long.test", id="long name"),
    ],
)
def test_an_odd_spelling_skips_no_rule(mesh, client, host, header):
    mesh.apply(teapot(host))
    assert client.get("http://outside/", {"host": header}).status == 418


def test_a_wildcard_for_some_callers_wins_over_a_wider_one(mesh, client):
    wider = service_entry("wider", "*.wider.test", ports=[(80, "HTTP", 9080)], endpoints=[mesh["outside"].ip])
    mesh.apply(wider, teapot("*.some.wider.test", match=[{"sourceLabels": {"app": "productpage"}}]))
    assert client.get("http://a.some.wider.test/", via="outside").status == 418
    assert client.get("http://a.wider.test/", via="outside").pod == "outside"
    assert client.get("http://b.some.wider.test/", via="outside").status == 418
