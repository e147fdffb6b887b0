"""Changes to clusters: which hosts a proxy knows, the policy for calling each, and its endpoints."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from envoy.config.cluster.v3.cluster_pb2 import Cluster
from envoy.config.core.v3.base_pb2 import TransportSocket
from envoy.config.core.v3.protocol_pb2 import Http1ProtocolOptions
from envoy.config.endpoint.v3.endpoint_pb2 import ClusterLoadAssignment
from envoy.extensions.clusters.dns.v3.dns_cluster_pb2 import DnsCluster
from envoy.extensions.transport_sockets.proxy_protocol.v3.upstream_proxy_protocol_pb2 import (
    ProxyProtocolUpstreamTransport,
)
from envoy.extensions.transport_sockets.tls.v3.tls_pb2 import UpstreamTlsContext

from controlplane.model.names import POD_ADDRESSES, is_socket_path, url_host
from controlplane.model.tls import WORKLOAD_CERTIFICATE
from controlplane.render.clusters import DNS_CLUSTER
from controlplane.render.endpoints import has_mutual_tls
from controlplane.xds.resources import Resource
from meshctl.inputs.rendered import decoded, endpoint_address, http_options, pod_addresses_in, unpacked, upstream_tls
from meshctl.inspect.proxy_config.tables import ClusterName
from meshctl.output.terminal import some
from meshctl.tools.diff.fields import NONE, Term, setting_changes, shown
from meshctl.tools.diff.result import ConfigChange, Implied, Topic, reach
from meshctl.tools.diff.snapshots import MeshSnapshot, Names

HEADER_CASE = "case of header names"
_Term = Term[Cluster]
_Members = dict[tuple[str, int], dict[str, str]]  # The traits of each address and port.


def cluster_changes(names: Names, before: Resource | None, after: Resource | None) -> Iterator[ConfigChange | Implied]:
    name = (before or after or Resource("", "")).name
    host, subset, port, direction = ClusterName.parse(name)
    service, is_outbound = names.host(host, port), direction == "outbound"
    own = {"inbound": f"serving {service}", "jwks": f"fetching keys from {service}"}
    subject = names.cluster(name) if is_outbound else own.get(direction, f"cluster {name}")
    if before and after:
        old, new = decoded(before, Cluster), decoded(after, Cluster)
        if is_outbound and old.load_assignment != new.load_assignment:
            yield from member_changes(names, subject, old.load_assignment, new.load_assignment)
            old.load_assignment.CopyFrom(new.load_assignment)
        for setting in setting_changes(old, new, _TERMS):
            change = ConfigChange(Topic.POLICY, subject, *setting, is_own=not is_outbound)
            if setting.setting == HEADER_CASE:  # It changes in every cluster and listener at once.
                yield ConfigChange(Topic.LISTENER, "", *setting, is_own=True)
            else:  # Subsets inherit their host's policy.
                yield Implied(change, change._replace(subject=service)) if is_outbound and subset else change
    elif not is_outbound:
        verbs = ("starts", "ends") if direction else ("is added", "is removed")
        yield ConfigChange(Topic.LISTENER, subject, verbs[after is None], is_own=True)
    elif not subset:
        yield reach(service, bool(after))
    else:
        words = f"{'new subset' if after else 'loses subset'} {subset}"
        yield Implied(ConfigChange(Topic.POLICY, service, words), reach(service, bool(after)))


def _socket(cluster: Cluster) -> TransportSocket:
    matches = cluster.transport_socket_matches
    return matches[0].transport_socket if matches else cluster.transport_socket


def _tls(cluster: Cluster) -> str:
    socket, context = _socket(cluster), upstream_tls(_socket(cluster))
    header = ""
    if socket.name.endswith("proxy_protocol"):
        version = unpacked(socket.typed_config, ProxyProtocolUpstreamTransport).config.version
        header = f" behind a PROXY header V{version + 1}"
    if context is None:
        return f"plaintext{header}"
    common = context.common_tls_context
    own = [secret.name.partition("#")[0] for secret in common.tls_certificate_sds_secret_configs]
    validation = common.combined_validation_context
    if own == [WORKLOAD_CERTIFICATE]:
        return f"ISTIO_MUTUAL{' (auto)' if cluster.transport_socket_matches else ''}{header}"
    ca_bundle = validation.validation_context_sds_secret_config.name.partition("#")[0]
    details = [f"SNI {context.sni}"] if context.sni else []
    details += [*(f"certificate {name}" for name in own), f"roots {ca_bundle or 'not checked'}"]
    details += [f"server {servers}"] if (servers := _servers(cluster)) != "any" else []
    return f"{'MUTUAL' if own else 'SIMPLE'} ({', '.join(details)}){header}"


def _servers(cluster: Cluster) -> str:
    validation = (upstream_tls(_socket(cluster)) or UpstreamTlsContext()).common_tls_context.combined_validation_context
    matchers = validation.default_validation_context.match_typed_subject_alt_names
    return " or ".join(dict.fromkeys(name.matcher.exact or f"*{name.matcher.suffix}" for name in matchers)) or "any"


def _application(cluster: Cluster) -> str:
    """Where an inbound cluster sends connections. Its other addresses are the pod's own."""
    places = (endpoint_address(one) for group in cluster.load_assignment.endpoints for one in group.lb_endpoints)
    sockets = (address if is_socket_path(address) else f"{address}:{port}" for address, port in places)
    return ", ".join(sockets) or "the address that was called"


def _balancer(cluster: Cluster) -> str:
    if cluster.HasField("load_balancing_policy"):
        return "by reported utilization"
    return "PASSTHROUGH" if cluster.lb_policy == Cluster.CLUSTER_PROVIDED else Cluster.LbPolicy.Name(cluster.lb_policy)


def _resolution(cluster: Cluster) -> str:
    if cluster.cluster_type.name == DNS_CLUSTER:
        is_logical = unpacked(cluster.cluster_type.typed_config, DnsCluster).all_addresses_in_single_endpoint
        return "LOGICAL_DNS" if is_logical else "STRICT_DNS"
    return "DYNAMIC_DNS" if cluster.HasField("cluster_type") else Cluster.DiscoveryType.Name(cluster.type)


def _outliers(cluster: Cluster) -> str:
    if not cluster.HasField("outlier_detection"):
        return NONE
    outliers, floor = cluster.outlier_detection, cluster.common_lb_config.healthy_panic_threshold
    errors = outliers.consecutive_5xx.value if outliers.HasField("consecutive_5xx") else 5
    counts = {"5xx": errors, "gateway errors": outliers.consecutive_gateway_failure.value}
    if outliers.split_external_local_origin_errors:
        counts["local failures"] = outliers.consecutive_local_origin_failure.value or 5
    words = [f"after {' or '.join(f'{count} {what}' for what, count in counts.items() if count) or 'nothing'} in a row"]
    for field, form in (("interval", "checked every {}"), ("base_ejection_time", "for {}")):
        words += [form.format(shown(getattr(outliers, field)))] if outliers.HasField(field) else []
    words += [f"at most {outliers.max_ejection_percent.value}%"] if outliers.HasField("max_ejection_percent") else []
    return f"({', '.join([*words, *([f'unless under {shown(floor)} are healthy'] if floor.value else [])])})"


def _http_version(cluster: Cluster) -> str:
    options = http_options(cluster)
    if options.HasField("use_downstream_protocol_config"):
        return "the client's"
    return "HTTP/2" if options.explicit_http_config.HasField("http2_protocol_options") else "HTTP/1.1"


def header_case(*options: Http1ProtocolOptions) -> str:
    return "kept" if any(each.HasField("header_key_format") for each in options) else "lower"


def _header_case(cluster: Cluster) -> str:
    options = http_options(cluster)
    configs = options.explicit_http_config, options.use_downstream_protocol_config, options.auto_config
    return header_case(*(config.http_protocol_options for config in configs))


_TERMS: Sequence[_Term] = (
    _Term(HEADER_CASE, r"\.header_key_format", _header_case),
    _Term("load balancing", r"^lb_policy$", _balancer),
    _Term("TLS", r"^transport_socket", _tls),
    _Term("server's identity", r"\.match_typed_subject_alt_names", _servers),
    _Term("SNI", r"\.sni$"),
    _Term("outlier detection", r"^(outlier_detection|common_lb_config\.healthy_panic_threshold)", _outliers),
    _Term("connect timeout", r"^connect_timeout$"),
    _Term("max connections", r"\.max_connections$"),
    _Term("max pending requests", r"\.max_pending_requests$"),
    _Term("max requests", r"\.max_requests$"),
    _Term("max concurrent retries", r"\.max_retries$"),
    _Term("retry budget", r"\.retry_budget"),
    _Term("max requests per connection", r"\.max_requests_per_connection$", unset="unlimited"),
    _Term("max concurrent streams", r"\.max_concurrent_streams$", unset="default"),
    _Term("idle timeout", r"\.idle_timeout$", unset="default"),
    _Term("max connection duration", r"\.max_connection_duration$"),
    _Term("HTTP version", r"(_config\.http2?_protocol_options)$", _http_version),
    _Term("HTTP options", r"\.explicit_http_config\.http_protocol_options$", is_minor=True),
    _Term("TCP keepalive", r"\.tcp_keepalive"),
    _Term("warm-up", r"\.slow_start_config"),
    _Term("weighing of localities", r"\.locality_weighted_lb_config$", unset="off"),
    _Term("load balancing by utilization", r"^load_balancing_policy\.policies\.typed_extension_config"),
    _Term("resolution", r"^(type$|cluster_type)", _resolution),
    _Term("application at", r"^load_assignment", _application),
    _Term("pod's address", r"\.additional_addresses\.address\.socket_address\.address$"),
)


_RELABELLED = Term[ClusterLoadAssignment]("workload in metrics", r"\[istio\]\.fields\[workload\]\.string_value$")


def member_changes(
    names: Names, subject: str, before: ClusterLoadAssignment, after: ClusterLoadAssignment
) -> Sequence[ConfigChange | Implied]:
    old, new = _members(before), _members(after)
    changes = []
    if old.keys() != new.keys():
        shows_ports = len({port for _, port in (*old, *new)}) > 1
        moves = [
            f"{verb} {some(_name(snapshot, *member, shows_ports) for member in these if member not in those)}"
            for verb, snapshot, these, those in (("gains", names.after, new, old), ("loses", names.before, old, new))
            if these.keys() - those.keys()
        ]
        count = "no endpoint" if not new else "1 endpoint" if len(new) == 1 else f"{len(new)} endpoints"
        changes.append(ConfigChange(Topic.ENDPOINTS, subject, f"{'; '.join(moves)}; has {count}"))
    alike = defaultdict(list)
    for member in (member for member in new if member in old):
        for trait, value in new[member].items():
            if value != old[member][trait]:
                alike[trait, old[member][trait], value].append(_name(names.after, *member, False))
    for (trait, was, now), who in alike.items():
        changes.append(ConfigChange(Topic.ENDPOINTS, subject, f"{trait} {some(who)}", was, now))
    if changes:
        return changes
    rest = (ConfigChange(Topic.ENDPOINTS, subject, *own) for own in setting_changes(before, after, [_RELABELLED]))
    return [Implied(change, None) if change.setting.startswith(_RELABELLED.setting) else change for change in rest]


def endpoint_changes(names: Names, before: Resource | None, after: Resource | None) -> Iterator[ConfigChange | Implied]:
    """Changes to EDS. Endpoints that come or go with their cluster are left out, but for a new subset's."""
    if after is None:
        return
    subject, new = names.cluster(after.name), decoded(after, ClusterLoadAssignment)
    if before and after.name.startswith("udp|"):  # Its weights follow from its rule, which is compared by itself.
        subject = f"UDP port {after.name.removeprefix('udp|')}"
        for change in member_changes(names, subject, decoded(before, ClusterLoadAssignment), new):
            yield Implied(change._replace(is_own=True), None) if isinstance(change, ConfigChange) else change
        return
    if before:
        yield from member_changes(names, subject, decoded(before, ClusterLoadAssignment), new)
        return
    members = some(_name(names.after, *member, False) for member in _members(new))
    change = ConfigChange(Topic.ENDPOINTS, subject, f"endpoints: {members or 'none'}")
    host, _, port, _ = ClusterName.parse(after.name)
    is_old = host in names.before.services
    yield Implied(change, reach(names.host(host, port), True)) if is_old else change


def pod_address_changes(names: Names, before: Resource | None, after: Resource | None) -> Iterator[Implied]:
    """Changes to which pods' own addresses get mutual TLS. Nearly always, another change implies them."""
    either = before or after
    if either and either.name.startswith(POD_ADDRESSES):
        old, new = (pod_addresses_in(resource) if resource else set() for resource in (before, after))
        subject = f"pods' own addresses on port {either.name.split('|')[1]}"
        for snapshot, these, was, now in (
            (names.after, new - old, "off", "on"),
            (names.before, old - new, "on", "off"),
        ):
            if these:
                who = some(_name(snapshot, address, 0, False) for address in sorted(these))
                yield Implied(
                    ConfigChange(Topic.ENDPOINTS, subject, f"mutual TLS to {who}", was, now, is_own=True), None
                )


def _members(assignment: ClusterLoadAssignment) -> _Members:
    members = {}
    for group in assignment.endpoints:
        place = "/".join(filter(None, (group.locality.region, group.locality.zone, group.locality.sub_zone)))
        weight = group.load_balancing_weight.value
        is_usual = weight in (0, sum(one.load_balancing_weight.value or 1 for one in group.lb_endpoints))
        for member in group.lb_endpoints:
            members[endpoint_address(member)] = {
                "mutual TLS to": "on" if has_mutual_tls(member) else "off",
                "weight of": str(member.load_balancing_weight.value or 1),
                "priority of": str(group.priority),
                "locality of": place or "none",
                "weight of the locality of": "its endpoints'" if is_usual else str(weight),
            }
    return members


def _name(snapshot: MeshSnapshot, address: str, port: int, shows_port: bool) -> str:
    name = snapshot.pod_names.get(address, url_host(address))
    return f"{name}:{port}" if port and shows_port else name
