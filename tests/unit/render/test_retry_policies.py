import pytest

from controlplane.model.proxy import Proxy
from meshctl.inputs.rendered import Rendered, with_inherited_retries
from tests.support.compiled import Compiled
from tests.support.objects import gateway, route, service, virtual_service

USUAL, MORE, NEVER = route("a"), route("a", retries={"attempts": 5}), route("a", retries={"attempts": 0})
REDIRECT = {"redirect": {"uri": "/"}}


def in_sidecar(rules):
    table = Rendered(Compiled(service("a"), virtual_service("a", *rules)).snapshot()).route_table("9080")
    return [host for host in table.virtual_hosts if host.name.startswith("a.book.")]


def merged_on_gateway(rules):
    merged = (virtual_service(f"a{at}", rule, hosts=["a.test"], gateways=["edge"]) for at, rule in enumerate(rules))
    proxy = Proxy("edge", "book", ("10.0.0.1",), is_gateway=True, labels=frozenset({("istio", "ingressgateway")}))
    snapshot = Compiled(service("a"), gateway("edge"), *merged).snapshot(proxy)
    return Rendered(snapshot).route_table("http.80").virtual_hosts


@pytest.mark.parametrize("hosts_with", [in_sidecar, merged_on_gateway])
@pytest.mark.parametrize(
    ("rules", "attempts", "copies"),
    [
        ([USUAL, USUAL, USUAL], [2, 2, 2], 1),
        ([MORE, REDIRECT, MORE], [5, 0, 5], 1),
        ([USUAL, USUAL, MORE], [2, 2, 5], 3),
        ([USUAL, NEVER, USUAL], [2, 0, 2], 2),
        ([NEVER, NEVER], [0, 0], 0),
    ],
)
def test_a_host_has_one_policy_only_if_its_routes_retry_alike(rules, attempts, copies, hosts_with):
    rules = [rule | {"match": [{"uri": {"exact": f"/{number}"}}]} for number, rule in enumerate(rules)]
    [host] = hosts_with(rules)
    assert [each.route.retry_policy.num_retries.value for each in with_inherited_retries(host).routes] == attempts
    assert str(host).count("retry_policy") == copies
