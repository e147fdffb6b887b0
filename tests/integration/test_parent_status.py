"""Conditions for each parent, written to a real API server. The CRD's status is shaped like a Gateway API route's."""

import asyncio

import msgspec
import pytest
from msgspec.structs import replace

from controlplane.config.keys import GroupKind
from controlplane.config.kinds import Kind
from controlplane.config.kubernetes.reported import ACCEPTED, StatusCondition
from controlplane.kube.api import MERGE, api_path
from controlplane.kube.client import KubeClient
from controlplane.sources.kubernetes import key_of, stored
from controlplane.status.conditions import ParentConditions, StoredStatus
from controlplane.status.writer import StatusPatch, StatusWriter
from tests.support.components import eventually

GROUP, OURS, THEIRS = "status.test", "meshctl.io/test", "other.test/controller"
KIND = Kind(GroupKind(GROUP, "TestRoute"))
PATH = api_path(GROUP, KIND.plural, "default", "shop")
LONG_AGO = "2001-01-01T00:00:00Z"
ACCEPTS = StatusCondition(ACCEPTED, "True", ACCEPTED)


def record(required, **properties):
    return {"type": "object", "required": required.split(), "properties": properties}


TEXT = {"type": "string"}
REF = record("name", name=TEXT, kind=TEXT | {"default": "Gateway"})
CONDITION = record(
    "type status reason message lastTransitionTime",
    **dict.fromkeys(["type", "status", "reason", "message"], TEXT),
    lastTransitionTime=TEXT | {"format": "date-time"},
    observedGeneration={"type": "integer"},
)
BY_TYPE = {"x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": ["type"]}
PARENT = record(
    "parentRef controllerName conditions",
    parentRef=REF,
    controllerName=TEXT,
    conditions={"type": "array", "minItems": 1, "items": CONDITION, **BY_TYPE},
)
SCHEMA = record(
    "spec",
    spec=record("parentRefs", parentRefs={"type": "array", "items": REF}),
    status=record("parents", parents={"type": "array", "items": PARENT}),
)
VERSION = {"name": "v1", "served": True, "storage": True, "subresources": {"status": {}}}
CRD = {
    "apiVersion": "apiextensions.k8s.io/v1",
    "kind": "CustomResourceDefinition",
    "metadata": {"name": f"{KIND.plural}.{GROUP}"},
    "spec": {
        "group": GROUP,
        "scope": "Namespaced",
        "names": {"kind": "TestRoute", "plural": KIND.plural},
        "versions": [VERSION | {"schema": {"openAPIV3Schema": SCHEMA}}],
    },
}


@pytest.fixture
def api(cluster):
    cluster.api.apply(CRD)
    eventually(lambda: cluster.api.succeeds("get", KIND.plural))
    metadata, spec = {"name": "shop", "namespace": "default"}, {"parentRefs": [{"name": "a"}, {"name": "b"}]}
    cluster.api.apply({"apiVersion": f"{GROUP}/v1", "kind": "TestRoute", "metadata": metadata, "spec": spec})
    yield cluster.api
    cluster.api.delete(CRD)


def patch_for(route, conditions):
    seen, parents = stored(KIND, f"/apis/{GROUP}/v1", route), route["spec"]["parentRefs"]
    ours = [ParentConditions(ref, [conditions[ref["name"]]]) for ref in parents]
    status = StoredStatus(route.get("status")).patch_parents(OURS, ours, seen.generation)
    return status and StatusPatch.of(seen, status)


def entries(route):
    return {(entry["controllerName"], entry["parentRef"]["name"]): entry for entry in route["status"]["parents"]}


async def scenario(client):
    results = asyncio.Queue()
    writer = StatusWriter(client, results.put_nowait, lambda: asyncio.sleep(0))
    writing = asyncio.create_task(writer.run())

    async def write(route, **conditions):
        writer.enqueue([key_of(KIND, route)], lambda _: patch_for(route, conditions))
        return await results.get(), await client.send("GET", PATH)

    async def write_as_another(*parents):
        return await client.send("PATCH", f"{PATH}/status", {"status": {"parents": parents}}, MERGE)

    outdated = await client.send("GET", PATH)
    old = msgspec.to_builtins(replace(ACCEPTS, last_transition_time=LONG_AGO))
    theirs = {"parentRef": {"kind": "Gateway", "name": "a"}, "controllerName": THEIRS, "conditions": [old]}
    foreign = old | {"type": "other.test/Audited"}
    ours_a = theirs | {"controllerName": OURS, "conditions": [old, foreign]}
    await write_as_another(theirs, ours_a, theirs | {"controllerName": OURS, "parentRef": {"name": "b"}})

    result, route = await write(outdated, a=ACCEPTS, b=ACCEPTS)
    assert (result, entries(route)[THEIRS, "a"]) == ("outdated", theirs)

    refuses = StatusCondition(ACCEPTED, "False", "NotAllowedByListeners", "no listener takes it")
    result, route = await write(route, a=ACCEPTS, b=refuses)
    assert (result, entries(route)[THEIRS, "a"]) == ("written", theirs)
    assert entries(route)[OURS, "a"]["conditions"] == [old | {"observedGeneration": 1}, foreign]
    [changed] = entries(route)[OURS, "b"]["conditions"]
    assert changed["reason"] == "NotAllowedByListeners" and changed["lastTransitionTime"] > LONG_AGO
    assert patch_for(route, {"a": ACCEPTS, "b": refuses}) is None

    route = await client.send("PATCH", PATH, {"spec": {"parentRefs": [{"name": "c"}]}}, MERGE)
    result, route = await write(route, c=ACCEPTS)
    assert (result, list(entries(route))) == ("written", [(THEIRS, "a"), (OURS, "c")])
    assert StoredStatus(entries(route)[OURS, "c"]).get(ACCEPTED, 2) == ACCEPTS
    writing.cancel()


def test_each_parent_has_its_conditions_and_other_controllers_keep_theirs(api):
    async def run():
        async with KubeClient(str(api.kubeconfig), None) as client, asyncio.timeout(60):
            await scenario(client)

    api.namespace.call(lambda: asyncio.run(run()))
