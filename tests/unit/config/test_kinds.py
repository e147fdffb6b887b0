"""A kind that has the name of one in another API group."""

import asyncio

import pytest

from controlplane.config import kinds
from controlplane.config.keys import GATEWAY, POD, SERVICE, GroupKind
from controlplane.config.kinds import Kind, kind_of
from controlplane.incremental import Table
from controlplane.kube.api import ApiError
from controlplane.pipeline.sidecar import may_shape_inbound
from controlplane.sources.kubernetes import KubernetesSource
from controlplane.status.replicas import kind_name, tag
from controlplane.translate.tables import BY_KIND
from tests.support.compiled import Compiled, parsed
from tests.support.objects import gateway, manifest

OTHER = Kind(GroupKind("other.test", "Gateway"), lambda _meta, raw, _report: raw["spec"])


@pytest.fixture
def other_gateway(monkeypatch):
    monkeypatch.setitem(kinds._BY_GROUP_KIND, OTHER.group_kind, OTHER)
    monkeypatch.setitem(BY_KIND, OTHER.group_kind, Table())
    return manifest(f"{OTHER.group}/v1", "Gateway", "front", "book", spec={"gatewayClassName": "meshctl"})


def test_two_groups_gateways_of_one_name_live_side_by_side(other_gateway):
    istios, others = parsed(gateway("front")).key, parsed(other_gateway).key
    assert str(istios) == str(others)
    mesh = Compiled(gateway("front"), other_gateway)
    assert mesh.compiler.value_of(others) == {"gatewayClassName": "meshctl"}
    assert mesh.compiler.value_of(istios).servers
    mesh.apply(delete=[other_gateway])
    assert mesh.compiler.value_of(others) is None
    assert mesh.compiler.value_of(istios).servers


def test_replicas_tell_the_two_apart_and_still_understand_older_replicas():
    istios, others = GATEWAY.key("book", "front"), OTHER.group_kind.key("book", "front")
    assert (kind_name(istios), tag(istios)) == ("Gateway", tag("Gateway book/front"))
    assert kind_name(others) != "Gateway" and tag(others) != tag(istios)


def test_keys_sort_by_kind_namespace_and_name_whatever_their_group():
    keys = [OTHER.group_kind.key("a", "z"), GATEWAY.key("b", "a"), OTHER.group_kind.key("b", "b"), POD.key("a", "a")]
    assert sorted(keys) == keys


def test_a_kind_does_not_take_the_traits_of_its_namesake():
    istios, others = GATEWAY.key("book", "front"), OTHER.group_kind.key("book", "front")
    db = Compiled().compiler.db
    assert may_shape_inbound(db, others, "shop") and not may_shape_inbound(db, istios, "shop")
    assert kind_of(istios).has_status and not kind_of(others).has_status


def test_a_missing_crd_does_not_block_readiness_but_a_missing_built_in_kind_does():
    class Client:
        async def list(self, _path, _selector):
            raise ApiError(404, "the server could not find the requested resource")
            yield

    async def outcome(kind):
        events = asyncio.Queue()
        source = KubernetesSource(Client(), [kind], on_failure=lambda _: events.put_nowait("failed"))
        running = asyncio.create_task(source.run(lambda _: None, lambda: events.put_nowait("loaded")))
        try:
            return await events.get()
        finally:
            running.cancel()

    assert asyncio.run(outcome(OTHER)) == "loaded"
    assert asyncio.run(outcome(kind_of(SERVICE.key("", "")))) == "failed"
