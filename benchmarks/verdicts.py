"""The targets, and whether a run's figures meet them."""

from typing import NamedTuple

from benchmarks import churn, commands
from benchmarks.servers import ISTIOD, ISTIOD_TUNED, MESHCTL

# For each figure: its title, its unit, and in each scenario how many times lower than istiod's it must be.
TABLE = {
    "route_ms": ("Route change reaches every proxy", "ms", {"small": 1.5, "wide": 12, "scoped": 3}),
    "route_cpu_ms": ("CPU for that change", "ms", {"wide": 25, "scoped": 4}),
    "endpoint_ms": ("Endpoint change reaches every proxy", "ms", {"small": 0.8, "wide": 1, "scoped": 0.8}),
    "start_s": ("Start until every proxy has its config", "s", {"wide": 3, "scoped": 1}),
    "peak_mib": ("Peak memory", "MiB", {"small": 1, "wide": 4, "scoped": 3}),
}
COMPARED = ("small", "wide", "scoped")
STALL_MS = 250


class Row(NamedTuple):
    """`holds` is None for a figure that has no target, or that could not be compared."""

    cells: tuple[str, ...]
    target: str = ""
    holds: bool | None = None


class Section(NamedTuple):
    title: str
    columns: tuple[str, ...]
    rows: list[Row]


def amount(value, unit=""):
    if value is None:
        return ""
    return (
        f"{value:,.0f} {unit}".strip() if abs(value) >= 20 or isinstance(value, int) else f"{value:.1f} {unit}".strip()
    )


def _times(ratio):
    return f"{ratio:.{2 if ratio < 10 else 1}f}\N{MULTIPLICATION SIGN}"


def _target(word, ratio):
    return f"{word} {ratio:g}\N{MULTIPLICATION SIGN}"


def fleet_title(name, result):
    proxies = {"wide": "proxies that see them all", "small": "proxies"}.get(name, "scoped proxies")
    return f"{result['services']:,} services, {result['proxies']:,} {proxies}"


def _comparison(name, result):
    servers, rows = result["servers"], []
    extras = {
        "start_cpu_s": ("CPU until then", "s", {}),
        "settle_cpu_s": ("CPU from then until quiet", "s", {}),
    }
    figures = [*TABLE.items()]
    figures[-1:-1] = extras.items()
    for figure, (title, unit, targets) in figures:
        ours, *theirs = (servers.get(each, {}).get(figure) for each in (MESHCTL, ISTIOD, ISTIOD_TUNED))
        cells = (title, *(amount(each, unit) for each in (ours, *theirs)))
        ratio = min(theirs) / ours if ours and None not in theirs and figure in TABLE else None
        needed = targets.get(name)
        holds = None if None in (ratio, needed) else ratio >= needed
        rows.append(Row((*cells, _times(ratio) if ratio else ""), _target("at least", needed) if needed else "", holds))
    return Section(fleet_title(name, result), ("", MESHCTL, ISTIOD, ISTIOD_TUNED, "Gain"), rows)


def _at_most(title, unit, before, after, limit):
    ratio = after / before if min(before, after) > 0 else float("inf")
    cells = (title, amount(before, unit), amount(after, unit), _times(ratio))
    return Row(cells, _target("at most", limit), ratio <= limit)


def _growth(first, second):
    limits = [
        ("CPU for a route change", "ms", "route_cpu_ms", 1.5),
        ("CPU for an endpoint change", "ms", "endpoint_cpu_ms", 1.5),
        ("Start until every proxy has its config", "s", "start_s", 12),
        ("Peak memory", "MiB", "peak_mib", 12),
    ]
    before, after = first["servers"][MESHCTL], second["servers"][MESHCTL]
    rows = [_at_most(title, unit, before[figure], after[figure], limit) for title, unit, figure, limit in limits]
    sizes = (f"{each['services']:,} services" for each in (first, second))
    return Section("Growth, with a scoped proxy for each service", ("", *sizes, "Ratio"), rows)


def _mutual_tls(result):
    figures = result["servers"][MESHCTL]
    crowd, slowest = f"{figures['crowd']:,} proxies", figures["slowest_crowded_push_ms"]
    rows = [Row((title, amount(figures[figure], unit))) for figure, (title, unit, _) in TABLE.items()]
    rows += [
        Row((f"{crowd} connect at once and get their certificates", amount(figures["crowd_s"], "s"))),
        Row(("Endpoint change reaches the others before that", amount(figures["quiet_push_ms"], "ms"))),
        Row(("The same meanwhile, median", amount(figures["crowded_push_ms"], "ms"))),
        Row(("The same meanwhile, slowest", amount(slowest, "ms")), f"at most {STALL_MS} ms", slowest <= STALL_MS),
    ]
    return Section(f"Mutual TLS: {fleet_title('scoped', result)}", ("", MESHCTL), rows)


def _churn(result):
    figures = result["servers"][MESHCTL]
    rate, least = figures["pod_changes_per_s"], 0.95 * churn.RATE
    comparisons = [
        ("Endpoint change in another namespace: quiet, then busy", "quiet_other_ms", "churning_other_ms", 3),
        ("The same in the namespace that all import", "quiet_shared_ms", "churning_shared_ms", 3),
        ("Backlog: delay in the busy namespace, first third, then last", "early_lag_ms", "late_lag_ms", 2),
        ("Endpoint change: quiet, then beside 20 proxies that misbehave", "quiet_other_ms", "beside_bad_other_ms", 3),
    ]
    rows = [_at_most(title, "ms", figures[first], figures[then], limit) for title, first, then, limit in comparisons]
    rows.append(Row(("Pod changes a second", "", amount(rate), ""), f"at least {least:g}", rate >= least))
    rows.append(Row(("The server's share of a core", "", f"{figures['churn_cores']:.0%}", "")))
    return Section(f"Pod churn: {fleet_title('scoped', result)}", ("", "Before", "After", "Ratio"), rows)


def _gateway(result):
    figures = result["servers"][MESHCTL]
    shown = [
        ("From applying one more to its first 200", "first_200_ms", "ms"),
        ("meshctl's CPU for that", "change_cpu_ms", "ms"),
        ("Envoy's CPU for that", "envoy_change_cpu_ms", "ms"),
        ("Envoy's memory", "envoy_mib", "MiB"),
        ("Clusters in Envoy", "clusters", ""),
    ]
    rows = [Row((title, amount(figures[figure], unit))) for title, figure, unit in shown]
    for title, figure in (("Clusters that no route uses", "unused_clusters"), ("Clusters missing", "missing_clusters")):
        rows.append(Row((title, amount(figures[figure])), "0", figures[figure] == 0))
    return Section(f"An Envoy gateway with {result['services']:,} VirtualServices", ("", MESHCTL), rows)


def _commands(result):
    figures, services = result["servers"][MESHCTL], f"{result['services']:,} services"
    inputs = {
        "demo": ("The demo's files", 1),
        "wide_files": (f"{services} in files", 5),
        "scoped_files": ("The same, with scoped proxies", 5),
        "wide_cluster": (f"{services} in a cluster", 5),
        "scoped_cluster": ("The same, with scoped proxies", 5),
    }
    rows = []
    for source, (title, limit) in inputs.items():
        times = [figures[f"{source}_{column}_s"] for column in commands.COLUMNS]
        rows.append(Row((title, *(f"{each:.2f} s" for each in times)), f"under {limit} s", max(times) < limit))
    return Section("Commands, from launch to exit", ("", *commands.COLUMNS.values()), rows)


def sections(results):
    """One for each scenario that has its figures."""
    found = [_comparison(name, results[name]) for name in COMPARED if name in results]
    done = {name: result for name, result in results.items() if MESHCTL in result["servers"]}
    alone = [
        (_mutual_tls, "mtls"),
        (_growth, "growth-from", "growth-to"),
        (_churn, "churn"),
        (_gateway, "gateway"),
        (_commands, "commands"),
    ]
    for section, *names in alone:
        if done.keys() >= set(names):
            found.append(section(*map(done.get, names)))
    return found


def markdown(section):
    verdicts = {True: "holds", False: "**does not hold**", None: ""}
    lines = [(*section.columns, "Target", ""), *((*row.cells, row.target, verdicts[row.holds]) for row in section.rows)]
    widths = [max(3, *map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    table = ("| " + " | ".join(map(str.ljust, line, widths)) + " |" for line in lines)
    return "\n".join([f"### {section.title}", "", *table, ""])
