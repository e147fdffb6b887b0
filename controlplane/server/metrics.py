"""Prometheus metrics. Their names are part of the interface."""

from collections.abc import Callable

from prometheus_client import Counter, Gauge, Histogram, disable_created_metrics

disable_created_metrics()  # type: ignore[no-untyped-call]

READY = Gauge("meshctl_ready", "1 once every source has been read and proxies are served.")
PROXIES = Gauge("meshctl_proxies", "Open xDS streams.")
RESPONSES = Counter("meshctl_xds_responses", "xDS responses sent.", ["type"])
RESPONSE_BYTES = Counter("meshctl_xds_response_bytes", "Bytes of xDS responses sent.", ["type"])
REJECTIONS = Counter("meshctl_xds_rejections", "xDS responses that a proxy rejected.", ["type"])
BAD_STREAMS = Counter("meshctl_xds_bad_streams", "Streams ended for a malformed request.")
COMMIT_SECONDS = Histogram(
    "meshctl_commit_seconds", "Time to compile a batch of changes.", buckets=(0.001, 0.005, 0.025, 0.1, 0.5, 2.5, 10)
)
HELD_EDITS = Gauge("meshctl_held_edits", "Edits that wait for a subset, or for a route to leave one.")
COMPILER_ERRORS = Counter("meshctl_compiler_errors", "Bugs that raised while compiling.")
INTERNAL_ERRORS = Gauge("meshctl_internal_errors", "Objects that a bug keeps from being parsed, compiled or checked.")
DIAGNOSTICS = Gauge("meshctl_diagnostics", "Problems in the current config.", ["severity"])
SOURCE_FAILURES = Counter("meshctl_source_failures", "Failed lists and watches of the API server.", ["kind"])
STALENESS = Gauge("meshctl_config_staleness_seconds", "How long ago the config was known to be current; 0 if it is.")
WAITING_STREAMS = Gauge("meshctl_xds_waiting_streams", "Streams that wait for their turn to be served.")
ROTATED_STREAMS = Counter("meshctl_xds_rotated_streams", "Streams ended for their age, so that replicas share them.")
UNREVIEWED_TOKENS = Counter(
    "meshctl_unreviewed_tokens", "Tokens accepted by their signature, with no review to be had."
)
STATUS_WRITES = Counter("meshctl_status_writes", "Writes of an object's status.", ["result"])
STATUS_WRITES.labels("failed")  # An alert's increase() needs to see the 0.
LEADER = Gauge("meshctl_leader", "1 on the replica that publishes the roots.")
ROOT_EXPIRY = Gauge("meshctl_root_certificate_expiry_timestamp_seconds", "When the signing root expires; 0 with no CA.")
SIGNER_EXPIRY = Gauge("meshctl_ca_chain_expiry_timestamp_seconds", "When the first link of the CA's chain expires.")
DROPPED_LOG_LINES = Counter("meshctl_log_lines_dropped", "Lines that standard error did not take in time, or at all.")
REFUSED_STREAMS = Counter("meshctl_xds_refused_streams", "Streams that were refused or cut off.")


def by_label(counter: Counter) -> Callable[[str], None]:
    return lambda label: counter.labels(label).inc()
