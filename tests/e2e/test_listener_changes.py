"""Edits that change what kind of listener is at an address."""

import pytest

from tests.support.objects import istio


@pytest.mark.sotw_is_slow
def test_a_captured_address_can_be_given_a_socket_and_lose_it_again(mesh, client):
    selector = {"labels": {"app": "productpage"}}
    egress = {"bind": "127.0.0.1", "port": {"number": 9081, "protocol": "HTTP_PROXY"}, "hosts": ["*/*"]}
    for mode in ("IPTABLES", "NONE") * 2:
        mesh.apply(istio("Sidecar", "own", workloadSelector=selector, egress=[egress | {"captureMode": mode}]))
        if mode == "NONE":
            assert client.get("http://ratings:9080/", via="127.0.0.1", port=9081).pod == "ratings-v1"
