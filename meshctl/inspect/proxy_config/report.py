"""Prints one kind of resource, or all of them, as a table, JSON or YAML."""

import sys
from collections.abc import Iterable, Mapping

from meshctl.inspect.admin import DumpSource
from meshctl.inspect.dump import ConfigDump, Message
from meshctl.inspect.proxy_config import tables
from meshctl.output.terminal import structured, table, tell

NOTES_SHOWN = 5
CONFIG_DUMP = "/config_dump"
CLUSTER_STATUSES = "/clusters?format=json"


def show(proxy: DumpSource, kind: str, filters: tables.FilterFlags, output: str) -> None:
    if kind == "secret":
        _show_secrets(proxy(CONFIG_DUMP), output)
    elif kind != "all":
        dump = proxy(CLUSTER_STATUSES if kind == "endpoint" else CONFIG_DUMP)
        print(_summary(dump, kind, filters) if output == "short" else structured(_select(dump, kind, filters), output))
        _note(dump.not_in_force(kind) if kind in ("listener", "route", "cluster") else ())
    elif output == "short":
        _show_all_tables(proxy(CONFIG_DUMP), proxy(CLUSTER_STATUSES), filters)
    else:
        print(structured(proxy(f"{CONFIG_DUMP}?include_eds").whole(), output))


def show_levels(levels: Mapping[str, str], output: str) -> None:
    print(table(("LOGGER", "LEVEL"), sorted(levels.items())) if output == "short" else structured(levels, output))


def _show_secrets(dump: ConfigDump, output: str) -> None:
    from meshctl.inspect.proxy_config import secrets

    entries = secrets.select_secrets(dump.secrets())
    print(secrets.secret_table(entries) if output == "short" else structured(entries, output))


def _show_all_tables(config: ConfigDump, statuses: ConfigDump, filters: tables.FilterFlags) -> None:
    kinds = ("cluster", "listener", "route")
    summaries = [_summary(config, kind, filters) for kind in ("bootstrap", *kinds)]
    notes = [note for kind in kinds for note in config.not_in_force(kind)]
    if statuses.has_endpoints or filters.cluster is not None or filters.status is not None:
        summaries.append(_summary(statuses, "endpoint", filters))
    else:
        notes.insert(0, f"{statuses.origin} holds no endpoints, which /config_dump?include_eds would")
    print("\n\n".join(summaries))
    _note(notes)


def _select(dump: ConfigDump, kind: str, filters: tables.FilterFlags) -> list[Message] | Message:
    match kind:
        case "listener":
            return tables.select_listeners(dump.listeners(), filters)
        case "route":
            return tables.select_routes(dump.routes(), filters)
        case "cluster":
            return tables.select_clusters(dump.clusters(), filters)
        case "endpoint":
            return tables.select_endpoints(dump.cluster_statuses(), filters)
        case "ecds":
            return dump.filters()
    return dump.bootstrap()


def _summary(dump: ConfigDump, kind: str, filters: tables.FilterFlags) -> str:
    selected = _select(dump, kind, filters)
    if isinstance(selected, dict):
        return bootstrap_table(selected)
    if kind == "endpoint":
        return tables.endpoint_table(selected, outliers_known=dump.has_cluster_statuses)
    summaries = {
        "listener": tables.listener_table,
        "route": tables.route_table,
        "cluster": tables.cluster_table,
        "ecds": tables.ecds_table,
    }
    return summaries[kind](selected)


def _note(notes: Iterable[str]) -> None:
    lines = list(notes)
    if len(lines) > NOTES_SHOWN:
        lines[NOTES_SHOWN:] = [f"and {len(lines) - NOTES_SHOWN} more: see `meshctl pc all -o json`"]
    sys.stdout.flush()
    for line in lines:
        tell("note", line)


def bootstrap_table(section: Message) -> str:
    node = section.get("bootstrap", {}).get("node", {})
    return table(("Node ID:", node.get("id") or "-"), [("Envoy Version:", _envoy_version(node))])


def _envoy_version(node: Message) -> str:
    build = node.get("userAgentBuildVersion", {})
    if "version" not in build:
        return str(node.get("userAgentVersion", "-"))
    number = ".".join(str(build["version"].get(part, 0)) for part in ("majorNumber", "minorNumber", "patch"))
    facts = build.get("metadata", {})
    label = f"-{facts['build.label']}" if "build.label" in facts else ""
    traits = [str(facts[key]) for key in ("revision.status", "build.type", "ssl.version") if key in facts]
    return "/".join([number + label, *traits])
