"""Prints one kind of resource, or all of them, as a table, JSON or YAML."""

import sys
from collections.abc import Iterable, Mapping

from meshctl.inspect import bootstrap, clusters, ecds, endpoints, listeners, routes
from meshctl.inspect.admin import DumpSource
from meshctl.inspect.dump import Dump
from meshctl.inspect.fieldnames import Message
from meshctl.inspect.filters import Filters
from meshctl.output.terminal import structured, table, tell

NOTES_SHOWN = 5
CONFIG_DUMP = "/config_dump"
CLUSTER_STATUSES = "/clusters?format=json"


def show(proxy: DumpSource, kind: str, filters: Filters, output: str) -> None:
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


def _show_secrets(dump: Dump, output: str) -> None:
    from meshctl.inspect import secrets

    entries = secrets.select(dump.secrets())
    print(secrets.summary(entries) if output == "short" else structured(entries, output))


def _show_all_tables(config: Dump, statuses: Dump, filters: Filters) -> None:
    kinds = ("cluster", "listener", "route")
    tables = [_summary(config, kind, filters) for kind in ("bootstrap", *kinds)]
    notes = [note for kind in kinds for note in config.not_in_force(kind)]
    if statuses.has_endpoints or filters.cluster is not None or filters.status is not None:
        tables.append(_summary(statuses, "endpoint", filters))
    else:
        notes.insert(0, f"{statuses.origin} holds no endpoints, which /config_dump?include_eds would")
    print("\n\n".join(tables))
    _note(notes)


def _select(dump: Dump, kind: str, filters: Filters) -> list[Message] | Message:
    match kind:
        case "listener":
            return listeners.select(dump.listeners(), filters)
        case "route":
            return routes.select(dump.routes(), filters)
        case "cluster":
            return clusters.select(dump.clusters(), filters)
        case "endpoint":
            return endpoints.select(dump.cluster_statuses(), filters)
        case "ecds":
            return dump.filters()
    return dump.bootstrap()


def _summary(dump: Dump, kind: str, filters: Filters) -> str:
    selected = _select(dump, kind, filters)
    if isinstance(selected, dict):
        return bootstrap.summary(selected)
    if kind == "endpoint":
        return endpoints.summary(selected, outliers_known=dump.has_cluster_statuses)
    summaries = {
        "listener": listeners.summary,
        "route": routes.summary,
        "cluster": clusters.summary,
        "ecds": ecds.summary,
    }
    return summaries[kind](selected)


def _note(notes: Iterable[str]) -> None:
    lines = list(notes)
    if len(lines) > NOTES_SHOWN:
        lines[NOTES_SHOWN:] = [f"and {len(lines) - NOTES_SHOWN} more: see `meshctl pc all -o json`"]
    sys.stdout.flush()
    for line in lines:
        tell("note", line)
