"""The config dump that a proxy would give once it has taken up a snapshot."""

from collections.abc import Mapping

from controlplane.model.node_plan import PLAN_TABLE
from controlplane.xds.resources import CDS, ECDS, EDS, LDS, RDS, SDS, ResourceType, Snapshot
from meshctl.inspect.configdump.decoding import decode
from meshctl.inspect.configdump.references import named_by
from meshctl.inspect.fieldnames import Message

Resources = Mapping[ResourceType, Mapping[str, Message]]

_SECTIONS = {
    CDS: ("Clusters", "dynamicActiveClusters"),
    EDS: ("Endpoints", "dynamicEndpointConfigs"),
    LDS: ("Listeners", "dynamicListeners"),
    RDS: ("Routes", "dynamicRouteConfigs"),
    SDS: ("Secrets", "dynamicActiveSecrets"),
    ECDS: ("Ecds", "ecdsFilters"),
}


def resources_of(snapshot: Snapshot) -> Resources:
    """Those that Envoy would ask for. A secret is only named, so that no key is ever decoded."""

    def decoded(kind: ResourceType, names: set[str]) -> dict[str, Message]:
        found = filter(None, snapshot[kind].get_all(sorted(names)))
        return {each.name: decode(kind.value, each.content(kind)) for each in found}

    pushed = {kind: decoded(kind, set(snapshot[kind].names())) for kind in (CDS, LDS)}
    named = named_by([*pushed[CDS].values(), *pushed[LDS].values()])
    secrets = {name: {"@type": SDS.value, "name": name} for name in sorted(named[SDS])}
    named[RDS].add(PLAN_TABLE)
    return pushed | {kind: decoded(kind, named[kind]) for kind in (EDS, RDS, ECDS)} | {SDS: secrets}


def config_dump(node_id: str, resources: Resources) -> Message:
    def section(name: str, **content: object) -> Message:
        return {"@type": f"type.googleapis.com/envoy.admin.v3.{name}ConfigDump", **content}

    sections = (
        section(name, **{listed: [_entry(kind, *each) for each in resources.get(kind, {}).items()]})
        for kind, (name, listed) in _SECTIONS.items()
    )
    return {"configs": [section("Bootstrap", bootstrap={"node": {"id": node_id}}), *sections]}


def _entry(kind: ResourceType, name: str, resource: Message) -> Message:
    entries: dict[ResourceType, Message] = {
        CDS: {"cluster": resource},
        EDS: {"endpointConfig": resource},
        LDS: {"name": name, "activeState": {"listener": resource}},
        RDS: {"routeConfig": resource},
        SDS: {"name": name, "secret": resource},
        ECDS: {"ecdsFilter": resource},
    }
    return entries[kind]
