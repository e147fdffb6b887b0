"""A `v1` Endpoints object under `serve --config`, through a real sidecar."""

import pytest

from tests.support.components import eventually
from tests.support.objects import manifest, port, service

pytestmark = pytest.mark.sotw_is_slow


def test_a_service_without_a_selector_gets_the_addresses_of_its_endpoints(mesh, client):
    manual = service("manual", "10.96.1.6", [port("http", 80)], selector=None)
    subset = {"addresses": [{"ip": mesh["outside"].ip}], "ports": [port("http", 8080)]}
    mesh.apply(manual, manifest("v1", "Endpoints", "manual", subsets=[subset]))
    eventually(lambda: client.get("http://manual/").pod == "outside")
    mesh.apply(manual)
    eventually(lambda: client.get("http://manual/").body == "no healthy upstream")
