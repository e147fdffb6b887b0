"""Port 15090: which of Envoy's statistics Prometheus gets, and how they are labelled."""

from urllib.parse import quote

from envoy_data_plane.envoy.config.listener import v3 as listener
from envoy_data_plane.envoy.config.metrics import v3 as metrics

from controlplane import ports
from meshctl.agent import parts
from meshctl.agent.workload import Workload

_MESH_CLUSTER = r"(((in|out)bound|local)\|.*\.svc\.cluster\.local|(Inbound)?PassthroughCluster|BlackHoleCluster)"
_OF_A_CLUSTER = (
    r"upstream_rq_([0-9]{3}|total|time|active|retry|timeout|pending_overflow)",
    r"upstream_cx_(total|active|connect_fail|[rt]x_bytes_total)",
    r"outlier_detection\.ejections_active",
)
_SERVED = (
    rf"cluster\.{_MESH_CLUSTER}\.({'|'.join(_OF_A_CLUSTER)})",
    # These also count what the proxy answers by itself, such as a denial or an injected fault.
    r"http\.(in|out)bound_.*\.downstream_rq_[1-5]xx",
    r".*\.rbac\..*(allowed|denied)",
    r"server\.(live|uptime|memory_allocated|days_until_first_cert_expiring)",
    r"overload\..*\.(pressure|active|shed_load_count)",
    r"control_plane\.connected_state",
    r"(cluster_manager\.cds|listener_manager\.lds)\.update_rejected",
)
# The first group is cut from the metric's name, and the second is the label's value. Envoy's own labels end at the
# first dot, and would leave the rest of a host or an address in the name.
_LABELS = {
    "direction": r"^cluster\.((inbound|outbound|local)\|)",
    "destination_port": r"^cluster\.\w+\|((\d+)\|)",
    "destination_subset": r"^cluster\.(?:outbound|local)\|\d+\|(([^|]+)\|)",
    "destination_service": r"^cluster\.\w+\|\d+\|[^|]*\|(([^.]+\.[^.]+\.svc\.cluster\.local)\.)",
    "listener": r"^http\.(((?:in|out)bound_.*?_\d+)\.)",
}


def stats_config(workload: Workload) -> metrics.StatsConfig:
    own = {"source_workload": workload.owner or workload.name, "source_workload_namespace": workload.namespace}
    return metrics.StatsConfig(
        stats_tags=[
            *(metrics.TagSpecifier(tag_name=name, regex=regex) for name, regex in _LABELS.items()),
            *(metrics.TagSpecifier(tag_name=name, fixed_value=value) for name, value in own.items()),
        ]
    )


def metrics_listener(workload: Workload) -> listener.Listener:
    """Envoy still collects everything, for whoever can reach its admin port."""
    served = quote(f"^({'|'.join(_SERVED)})$", safe="")
    # The caller's own query is appended. It lands in the last parameter, and cannot replace an earlier one.
    page = parts.admin_page("/stats/prometheus", f"/stats/prometheus?usedonly&filter={served}&rest=")
    return parts.http_listener(workload, "metrics", ports.PROXY_METRICS, [page])
