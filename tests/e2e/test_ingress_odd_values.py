"""Files can hold Ingresses that no API server would take. Real Envoy accepts what comes of them."""

import pytest

from tests.support.objects import backend, host_rule, ingress, path
from tests.support.random_objects import every_spoiling

GOOD = ingress("good", host_rule("good.test", path("/", "ratings")), of_class="istio", created="2020")


def spoilt():
    """Each has hosts of its own, so that none hides another."""
    rules = [
        host_rule("HOST.test", path("/a", "reviews")),
        host_rule("*.HOST.test", path("/b.*", "reviews", "ImplementationSpecific", "http")),
    ]
    spec = {"rules": rules, "defaultBackend": backend("reviews"), "tls": [{"hosts": ["HOST.test"], "secretName": "a"}]}
    for number, each in enumerate(every_spoiling(spec)):
        if "\\ud800" not in repr(each).lower():  # YAML cannot carry half of a surrogate pair.
            written = ingress(f"n{number}", of_class="istio", created="2025")
            written["spec"] |= _with_host(each, f"n{number}")
            yield written


def _with_host(value, host):
    if isinstance(value, dict):
        return {key: _with_host(each, host) for key, each in value.items()}
    if isinstance(value, list):
        return [_with_host(each, host) for each in value]
    return value.replace("HOST.test", f"{host}.test") if isinstance(value, str) else value


@pytest.mark.slow
def test_envoy_takes_every_odd_value_and_the_neighbour_is_served(mesh):
    odd = list(spoilt())
    for start in range(0, len(odd), 1000):
        batch = odd[start : start + 1000]
        mesh.apply(GOOD, *batch)
        assert mesh["outside"].get("http://good.test/", via="gateway", port=18080).pod == "ratings-v1"
        assert mesh["gateway"].admin("/config_dump?resource=dynamic_route_configs").count('"domains"') > len(batch) / 2
