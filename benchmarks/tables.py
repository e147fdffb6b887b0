"""A run's figures as Markdown tables, one for each scenario."""

from functools import partial
from typing import NamedTuple

from benchmarks import commands, http_routes, request_cost
from benchmarks.servers import ISTIOD, ISTIOD_TUNED, MESHCTL, MESHCTL_ON_DEMAND

# The title and the unit of each figure that is compared with istiod's.
FIGURES = {
    "route_ms": ("Route change reaches every proxy", "ms"),
    "route_cpu_ms": ("CPU for that change", "ms"),
    "endpoint_ms": ("Endpoint change reaches every proxy", "ms"),
    "start_s": ("Start until every proxy has its config", "s"),
    "peak_mib": ("Peak memory", "MiB"),
}
SIDECAR_FIGURES = {
    "obeyed_ms": ("Route change until traffic obeys", "ms"),
    "uncalled_route_cpu_ms": ("Envoy's CPU for a route change to a service that it never called", "ms"),
    "uncalled_endpoint_cpu_ms": ("The same for an endpoint change", "ms"),
    "ready_ms": ("Start of Envoy until it is ready", "ms"),
    "first_call_ms": ("First call to a service", "ms"),
    "envoy_mib": ("Envoy's peak memory", "MiB"),
}
COMPARED = ("small", "wide", "teams", "scoped")
_PROXIES = {"small": "proxies", "wide": "proxies that see them all", "teams": "proxies and teams' rules"}
# What each shape has, given its size.
_SHAPES = {
    "source-labels": "{services:,} services, {proxies:,} callers named by `sourceLabels`",
    "namespace-rules": "{services:,} services, {proxies:,} namespaces with a rule for an outside host",
    "workload-rules": "{services:,} services, {proxies:,} workloads with a rule for an outside host",
    "private-rules": "{services:,} namespaces with a private DestinationRule",
    "mesh-policy": "A mesh-wide policy of {services:,} CIDRs on {proxies:,} services",
    "helm-labels": "{services:,} services with Helm's labels in one namespace",
    "tls-gateway": "A Gateway with {services:,} TLS servers",
    "large-service": "A Service with {services:,} endpoints in 3 zones",
    "sidecars": "{services:,} Sidecars that import `*/host`",
    "large-secrets": "{services:,} Secrets and as many Helm releases, of 950 KiB each",
}


class Section(NamedTuple):
    title: str
    columns: tuple[str, ...]
    rows: list[tuple[str, ...]]


def amount(value, unit=""):
    if value is None:
        return ""
    return (
        f"{value:,.0f} {unit}".strip() if abs(value) >= 20 or isinstance(value, int) else f"{value:.1f} {unit}".strip()
    )


def _times(ratio):
    return f"{ratio:.{2 if ratio < 10 else 1}f}\N{MULTIPLICATION SIGN}"


def fleet_title(name, result):
    proxies = _PROXIES.get(name, "scoped proxies")
    return f"{result['services']:,} services, {result['proxies']:,} {proxies}"


def _gain(ours, theirs):
    return _times(min(theirs) / ours) if ours and None not in theirs else ""


def _of_servers(result, figure, *servers):
    return [result["servers"].get(server, {}).get(figure) for server in servers]


def _comparison(name, result):
    rows = []
    extras = {"start_cpu_s": ("CPU until then", "s"), "settle_cpu_s": ("CPU from then until quiet", "s")}
    figures = [*FIGURES.items()]
    figures[-1:-1] = extras.items()
    for figure, (title, unit) in figures:
        ours, *theirs = _of_servers(result, figure, MESHCTL, ISTIOD, ISTIOD_TUNED)
        gain = _gain(ours, theirs) if figure in FIGURES else ""
        rows.append((title, *(amount(value, unit) for value in (ours, *theirs)), gain))
    return Section(fleet_title(name, result), ("", MESHCTL, ISTIOD, ISTIOD_TUNED, "Gain"), rows)


def _sidecar(result):
    servers, rows = (MESHCTL, MESHCTL_ON_DEMAND, ISTIOD, ISTIOD_TUNED), []
    for figure, (title, unit) in SIDECAR_FIGURES.items():
        values = _of_servers(result, figure, *servers)
        gains = (_gain(ours, values[2:]) for ours in values[:2])
        rows.append((title, *(amount(value, unit) for value in values), *gains))
    return Section(sidecar_title(result), ("", *servers, "Gain", "Gain on demand"), rows)


def sidecar_title(result):
    return f"{result['services']:,} services, one real Envoy that calls 10"


def _on_demand(result, wide):
    """istiod has no such setting, so its figures are those of the same fleet with the whole mesh."""
    figures, rows = result["servers"][MESHCTL], []
    for figure, (title, unit) in FIGURES.items():
        ours, theirs = figures[figure], _of_servers(wide, figure, ISTIOD, ISTIOD_TUNED)
        words = title.replace("reaches every proxy", f"reaches its {figures['callers']} callers")
        rows.append((words, *(amount(value, unit) for value in (ours, *theirs)), _gain(ours, theirs)))
    title = f"{result['services']:,} services, {result['proxies']:,} proxies on demand that call 10 each"
    return Section(title, ("", MESHCTL_ON_DEMAND, ISTIOD, ISTIOD_TUNED, "Gain"), rows)


def _shapes(results):
    shown = {
        "start_s": ("Start", "s"),
        "peak_mib": ("Peak memory", "MiB"),
        "edit_cpu_ms": ("CPU for an edit", "ms"),
        "bystander_ms": ("Another Service's endpoints", "ms"),
        "slowest_health_ms": ("Slowest health check", "ms"),
    }
    rows = []
    for name, words in _SHAPES.items():
        if result := results.get(f"shapes-{name}"):
            figures = result["servers"][MESHCTL]
            rows.append((words.format(**result), *(amount(figures[key], unit) for key, (_, unit) in shown.items())))
    return Section("Meshes of other shapes", ("", *(title for title, _ in shown.values())), rows)


def _init_container(result):
    row = "CPU to write the bootstrap and the capture rules", amount(result["servers"][MESHCTL]["cpu_ms"], "ms")
    return Section("The init container", ("", MESHCTL), [row])


def _before_and_after(title, unit, before, after):
    ratio = after / before if min(before, after) > 0 else float("inf")
    return title, amount(before, unit), amount(after, unit), _times(ratio)


def _growth(heading, first, second):
    shown = [
        ("CPU for a route change", "ms", "route_cpu_ms"),
        ("CPU for an endpoint change", "ms", "endpoint_cpu_ms"),
        ("Start until every proxy has its config", "s", "start_s"),
        ("Peak memory", "MiB", "peak_mib"),
    ]
    before, after = first["servers"][MESHCTL], second["servers"][MESHCTL]
    rows = [_before_and_after(title, unit, before[figure], after[figure]) for title, unit, figure in shown]
    sizes = (f"{result['services']:,} services" for result in (first, second))
    return Section(heading, ("", *sizes, "Ratio"), rows)


def _mutual_tls(result):
    figures = result["servers"][MESHCTL]
    shown = FIGURES | {
        "crowd_s": (f"{figures['crowd']:,} proxies connect at once and get their certificates", "s"),
        "quiet_push_ms": ("Endpoint change reaches the others before that", "ms"),
        "crowded_push_ms": ("The same meanwhile, median", "ms"),
        "slowest_crowded_push_ms": ("The same meanwhile, slowest", "ms"),
    }
    rows = [(title, amount(figures[figure], unit)) for figure, (title, unit) in shown.items()]
    return Section(f"Mutual TLS: {fleet_title('scoped', result)}", ("", MESHCTL), rows)


def _churn(result):
    figures = result["servers"][MESHCTL]
    comparisons = [
        ("Endpoint change in another namespace: quiet, then busy", "quiet_other_ms", "churning_other_ms"),
        ("The same in the namespace that all import", "quiet_shared_ms", "churning_shared_ms"),
        ("Backlog: delay in the busy namespace, first third, then last", "early_lag_ms", "late_lag_ms"),
        ("Endpoint change: quiet, then beside 20 proxies that misbehave", "quiet_other_ms", "beside_bad_other_ms"),
    ]
    rows = [_before_and_after(title, "ms", figures[first], figures[then]) for title, first, then in comparisons]
    rows.append(("Pod changes a second", "", amount(figures["pod_changes_per_s"]), ""))
    rows.append(("The server's share of a core", "", f"{figures['churn_cores']:.0%}", ""))
    return Section(f"Pod churn: {fleet_title('scoped', result)}", ("", "Before", "After", "Ratio"), rows)


def _gateway(result):
    figures = result["servers"][MESHCTL]
    shown = [
        ("From applying one more to its first 200", "first_200_ms", "ms"),
        ("meshctl's CPU for that", "change_cpu_ms", "ms"),
        ("Envoy's CPU for that", "envoy_change_cpu_ms", "ms"),
        ("Envoy's memory", "envoy_mib", "MiB"),
        ("Clusters in Envoy", "clusters", ""),
        ("Clusters that no route uses", "unused_clusters", ""),
        ("Clusters missing", "missing_clusters", ""),
    ]
    rows = [(title, amount(figures[figure], unit)) for title, figure, unit in shown]
    return Section(f"An Envoy gateway with {result['services']:,} VirtualServices", ("", MESHCTL), rows)


def _http_routes(shape, result):
    figures, count, rows = result["servers"][MESHCTL], result["services"], []
    shown = {
        "first_200_ms": "until its first 200",
        "accepted_ms": "until its status says `Accepted`",
        "programmed_ms": "until its status says that Envoy has it",
        "cpu_ms": "meshctl's CPU",
        "envoy_cpu_ms": "Envoy's CPU",
    }
    for backend, words in http_routes.BACKENDS.items():
        for figure, title in shown.items():
            values = (figures[f"{stage}_{backend}_{figure}"] for stage in ("few", "many"))
            rows.append(_before_and_after(f"One more, to {words}: {title}", "ms", *values))
    failed = f"{figures['failed_requests']:,} of {figures['requests']:,}"
    rows.append(("Requests on the other routes that failed", "", failed, ""))
    columns = "", f"{count // 10:,} routes", f"{count:,} routes", "Ratio"
    return Section(f"An Envoy gateway with {count:,} HTTPRoutes, {shape}", columns, rows)


def _request(load, title, result):
    figures, rows = result["servers"][MESHCTL], []
    for path, words in request_cost.PATHS.items():
        times = (figures.get(f"{load}_{path}_{name}_us") for name in ("p50", "p99", "client_cpu", "server_cpu"))
        rate = amount(figures[f"{load}_{path}_per_s"])
        rows.append((words, rate, *(amount(time, "\N{MICRO SIGN}s") for time in times)))
    added = (f"{figures[f'{load}_metrics_add_{side}_cpu']:.0%}" for side in request_cost.SIDES)
    rows.append(("The default metrics add", "", "", "", *added))
    columns = "", "Requests a second", "Median", "99th percentile", "CPU of the client's proxy", "Of the server's"
    return Section(f"A request with mutual TLS, {title}", columns, rows)


def _scrape(result):
    figures, rows = result["servers"][MESHCTL], []
    shown = {"cpu_ms": ("CPU", "ms"), "ms": ("Time", "ms"), "kib": ("Page", "KiB")}
    for series in request_cost.SERIES:
        values = (amount(figures[f"scrape_{series}_{name}"], unit) for name, (_, unit) in shown.items())
        rows.append((f"{series} series of `istio_requests_total`", *values))
    return Section("One scrape of a sidecar", ("", *(title for title, _ in shown.values())), rows)


def _commands(result):
    figures, services = result["servers"][MESHCTL], f"{result['services']:,} services"
    inputs = {
        "demo": "The demo's files",
        "wide_files": f"{services} in files",
        "scoped_files": "The same, with scoped proxies",
        "wide_cluster": f"{services} in a cluster",
        "scoped_cluster": "The same, with scoped proxies",
    }
    rows = []
    for source, title in inputs.items():
        times = [figures[f"{source}_{column}_s"] for column in commands.COLUMNS]
        rows.append((title, *(f"{seconds:.2f} s" for seconds in times)))
    return Section("Commands, from launch to exit", ("", *commands.COLUMNS.values()), rows)


def sections(results):
    """One for each scenario that has its figures."""
    found = [_comparison(name, results[name]) for name in COMPARED if name in results]
    done = {name: result for name, result in results.items() if MESHCTL in result["servers"]}
    if "sidecar" in results:
        found.append(_sidecar(results["sidecar"]))
    if "demand-wide" in done:
        found.append(_on_demand(done["demand-wide"], results.get("wide", {"servers": {}})))
    if (shapes := _shapes(done)).rows:
        found.append(shapes)
    alone = [
        (_mutual_tls, "mtls"),
        (partial(_growth, "Growth, with a scoped proxy for each service"), "growth-from", "growth-to"),
        (partial(_growth, "Growth, with a proxy on demand for every two services"), "demand-from", "demand-to"),
        (_churn, "churn"),
        (_gateway, "gateway"),
        (partial(_http_routes, "each for a host"), "routes-hosts"),
        (partial(_http_routes, "each for a path of one host"), "routes-paths"),
        (partial(_request, "single", "one at a time"), "request"),
        (partial(_request, "busy", f"{request_cost.LOADS['busy']} at a time"), "request"),
        (_scrape, "request"),
        (_init_container, "init"),
        (_commands, "commands"),
    ]
    for section, *names in alone:
        if done.keys() >= set(names):
            found.append(section(*map(done.get, names)))
    return found


def markdown(section):
    lines = [section.columns, *section.rows]
    widths = [max(3, *map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    table = ("| " + " | ".join(map(str.ljust, line, widths)) + " |" for line in lines)
    return "\n".join([f"### {section.title}", "", *table, ""])
