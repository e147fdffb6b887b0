"""What large authorization policies cost, however many workloads, ports and gateways they apply to."""

from types import SimpleNamespace

import pytest

from tests.support.objects import gateway, istio, pod, port, server, service, sidecar, to
from tests.support.policies import policy, rule
from tests.support.work import Served, retained_bytes, steps

FEW, MANY = 2, 10
BLOCKS = 1000


def served(objects, pods, **changes):
    proxies = [SimpleNamespace(**each["metadata"], address=each["status"]["podIP"]) for each in pods]
    return Served(SimpleNamespace(objects=[*objects, *pods], proxies=proxies, changes=changes, tls=True))


def blocklist(count):
    blocks = [f"11.{number // 256}.{number % 256}.0/24" for number in range(count)]
    return policy("block", rule({"remoteIpBlocks": blocks}), app=None, action="DENY", namespace="istio-system")


def sidecars(count):
    """Each has a Service with ports of its own, and a policy of its own."""
    objects, pods = [sidecar("default", "~/*")], []
    for number in range(count):
        name, ports = f"s{number}", [port("http", 8000 + number), port("tcp", 9000 + number)]
        objects += [service(name, f"10.96.0.{number + 1}", ports), policy(name, rule({"namespaces": [name]}), app=name)]
        pods.append(pod(name, f"10.0.0.{number + 1}", {"app": name, "meshctl.io/proxy": "sidecar"}))
    return objects, pods


def gateway_ports(count):
    ports = range(9000, 9000 + count)
    objects = [
        service("db", "10.96.0.1"),
        gateway("edge", *(server("*", number=number, protocol="TCP") for number in ports)),
        istio("VirtualService", "db", hosts=["*"], gateways=["edge"], tcp=[{"route": [to("db")]}]),
    ]
    return objects, [pod("edge", "10.0.0.1", {"istio": "ingressgateway", "meshctl.io/proxy": "gateway"})]


def blocked(shape, count, blocks):
    objects, pods = shape(count)
    return served([*objects, blocklist(blocks)], pods, longer=lambda _: [blocklist(blocks + 1)])


@pytest.mark.parametrize("shape", [sidecars, gateway_ports])
def test_a_long_list_is_encoded_once_for_all_that_enforce_it(shape):
    def cost_of_the_list(count):
        long, short = (steps(blocked(shape, count, blocks).start().change("longer")) for blocks in (BLOCKS, 1))
        return long - short

    assert cost_of_the_list(MANY) < 1.3 * cost_of_the_list(FEW)


@pytest.mark.parametrize("shape", [sidecars, gateway_ports])
def test_a_long_list_is_kept_once_for_all_that_enforce_it(shape):
    def size_of_the_list(count):
        long, short = (retained_bytes(blocked(shape, count, blocks).start) for blocks in (BLOCKS, 1))
        return long - short

    assert size_of_the_list(MANY) < 1.5 * size_of_the_list(FEW)


def test_an_edit_does_not_encode_a_workloads_other_rules_again():
    def edit(blocks):
        objects, pods = sidecars(1)
        changed = policy("s0", rule({"namespaces": ["other"]}), app="s0")
        return served([*objects, blocklist(blocks)], pods, edit=lambda _: [changed]).start().change("edit")

    assert steps(edit(BLOCKS)) < 1.2 * steps(edit(1))


def test_a_new_gateway_does_not_encode_again_the_addresses_that_it_is_trusted_to_report():
    def new_gateway(blocks):
        (objects, pods), (_, gateways) = sidecars(1), gateway_ports(1)
        return served([*objects, blocklist(blocks)], pods, edit=lambda _: gateways).start().change("edit")

    assert steps(new_gateway(BLOCKS)) < 1.2 * steps(new_gateway(1))
