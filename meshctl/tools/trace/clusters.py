"""A request in an Envoy cluster: the endpoints that it may reach, their TLS, and retries."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from envoy.config.cluster.v3.cluster_pb2 import Cluster
from envoy.config.core.v3 import base_pb2
from envoy.config.route.v3 import route_components_pb2
from envoy.extensions.matching.common_inputs.transport_socket.v3.transport_socket_inputs_pb2 import FilterStateInput

from controlplane.model.names import ANY_ENDPOINT, BLACK_HOLE_CLUSTER, is_dns_name, is_ipv6, is_loopback, outbound_of
from controlplane.model.tls import WORKLOAD_CERTIFICATE, spiffe_id
from controlplane.render.clusters import DNS_CLUSTER
from controlplane.render.endpoints import has_mutual_tls
from controlplane.render.filters.filter_state import DESTINATION, MESHED_POD
from meshctl.inputs.rendered import endpoint_address, http_options, unpacked, upstream_tls
from meshctl.tools.trace import reasons
from meshctl.tools.trace.matchers import without_port
from meshctl.tools.trace.network import application, endpoint_name
from meshctl.tools.trace.request import ClientHello, Flow
from meshctl.tools.trace.result import Hop, Mark, Outcome, Step, Tail, ended, failed, merged, spread

Policy = route_components_pb2.RetryPolicy
_MOST_RETRIES = 20  # More change no share that anybody can see.
_STAGES_OF_A_HANDSHAKE = ("listener", "tls", "peer", "protocol", "application")
_BALANCERS = {Cluster.RING_HASH: "by a hash, in a ring", Cluster.MAGLEV: "by a hash, with Maglev"}


class Try(NamedTuple):
    """What comes of sending the request to one endpoint."""

    weight: float
    has_tls: bool
    outcomes: tuple[Outcome, ...]


def _is_retried(policy: Policy, outcome: Outcome, has_tls: bool) -> bool:
    conditions, status = set(policy.retry_on.split(",")), outcome.status
    if status is None:
        stage = outcome.cause.stage if outcome.cause else ""
        never_connects = stage == "network" or (has_tls and stage in _STAGES_OF_A_HANDSHAKE)
        causes = {"5xx", "gateway-error", "reset", *(["connect-failure", "reset-before-request"] * never_connects)}
    else:
        named = {"5xx": status >= 500, "gateway-error": 502 <= status <= 504, "retriable-4xx": status == 409}
        causes = {name for name, applies in named.items() if applies}
    return bool(causes & conditions) or status in policy.retriable_status_codes


def after_retries(policy: Policy, tries: Sequence[Try]) -> list[Outcome] | None:
    """The outcomes once failed tries have been repeated.

    None if nothing is retried. Endpoints that can fail are taken to be alike, so mixed weights are approximate.
    """
    total = sum(attempt.weight for attempt in tries)
    failing: list[list[tuple[Outcome, bool]]] = []
    healthy: list[list[tuple[Outcome, bool]]] = []
    for weight, has_tls, outcomes in tries:
        judged = [
            (outcome._replace(share=outcome.share * weight / total), _is_retried(policy, outcome, has_tls))
            for outcome in outcomes
        ]
        (failing if any(is_retried for _, is_retried in judged) else healthy).append(judged)
    retried = [outcome for judged in failing for outcome, is_retried in judged if is_retried]
    spared = [outcome for judged in failing for outcome, is_retried in judged if not is_retried]
    others = [outcome for judged in healthy for outcome, _ in judged]
    if not (retried and (spared or others) and policy.num_retries.value):
        return None
    risky, repeated = _share(retried + spared), _share(retried)
    left, at_failing, at_healthy = 1.0, 0.0, 0.0
    for number in range(min(policy.num_retries.value, _MOST_RETRIES) + 1):
        tried = risky * min(number / len(failing), 1) if policy.retry_host_predicate else 0
        # Envoy draws again a few times to avoid an endpoint that it has tried, and then gives in.
        again = tried ** (policy.host_selection_retry_max_attempts + 1)
        last = left * (again + (1 - again) * (risky - tried) / (1 - tried) if others else 1)
        at_failing, at_healthy, left = at_failing + last, at_healthy + left - last, last * repeated / risky
    scaled = ((others, at_healthy / (_share(others) or 1)), (spared, at_failing / risky), (retried, last / risky))
    return [outcome._replace(share=outcome.share * factor) for outcomes, factor in scaled for outcome in outcomes]


def _share(outcomes: Sequence[Outcome]) -> float:
    return sum(outcome.share for outcome in outcomes)


def identity_of(hop: Hop) -> str:
    return spiffe_id(hop.proxy.trust_domain, hop.proxy.namespace, hop.pod.service_account)


def cluster_step(hop: Hop, name: str, sources: reasons.Sources) -> Step:
    if outbound_of(name).startswith("outbound|") and (service := reasons.service_of(hop, name.split("|")[3])):
        sources += reasons.subset_source(hop, service, name.split("|")[2])
    return Step("cluster", name, sources=sources)


def through_cluster(
    hop: Hop, name: str, flow: Flow, sources: reasons.Sources, protocol: str = "", retries: Policy | None = None
) -> Tail:
    """Follows the flow to each endpoint of a cluster.

    `sources` chose the cluster. `protocol` takes the place of what its mutual TLS would offer. Only HTTP has `retries`.
    """
    if outbound_of(name).startswith("outbound|"):
        _, _, subset, host = name.split("|")
        flow = flow._replace(host=host, subset="" if subset.startswith(ANY_ENDPOINT) else subset)
    if (cluster := hop.config.cluster(name)) is None or (name == BLACK_HOLE_CLUSTER and sources):
        return ended(flow, reasons.missing_cluster(hop, name, sources))
    is_to_proxy = not hop.is_inbound and (hop.proxy.is_gateway or is_loopback(flow.address))
    if cluster.type == Cluster.ORIGINAL_DST and is_to_proxy:
        text = "it sends traffic on to the address that the client chose, which here is the proxy's own"
        hint = "give the ServiceEntry the resolution DNS or STATIC, and use no PASSTHROUGH load balancer"
        return failed(flow, "endpoint", text, hint, sources)
    flow = flow._replace(is_http2=_is_http2(cluster, flow)) if retries is not None else flow
    targets = list(_targets(hop, cluster, flow))
    if not targets:
        return ended(flow, reasons.no_endpoints(hop, flow, name))
    if hop.is_inbound:
        target = targets[0][0]
        tail = application(hop.mesh, hop.pod, flow._replace(port=target.port))
        is_called_at_address = target.address in hop.pod.addresses and tail.steps[-1].mark is not Mark.FAILED
        return tail._replace(steps=(*tail.steps, _loopback_note(target))) if is_called_at_address else tail
    tails, tries = [], []
    for target, weight, is_marked in targets:
        socket = _socket(cluster, flow, is_marked)
        follows_request = retries is not None and http_options(cluster).upstream_http_protocol_options.auto_sni
        tls = _tls(hop, socket, without_port(flow.http.authority) if follows_request and flow.http else "", protocol)
        source = max(hop.pod.addresses, key=lambda own: is_ipv6(own) == is_ipv6(target.address))
        onward = target._replace(source=source, layers=(tls, *flow.layers) if tls else flow.layers, session=None)
        onward = onward._replace(is_to_meshed_pod=False)
        tail = hop.onward(onward).after(_tls_step(hop, name, tls))
        tails.append((endpoint_name(hop.mesh, target), weight, tail))
        tries.append(Try(weight, tls is not None, tail.outcomes))
    tail = spread(tails)
    is_sticky = cluster.lb_policy in _BALANCERS and len(tails) > 1 and not (retries and retries.retry_host_predicate)
    if retries and not is_sticky and (outcomes := after_retries(retries, tries)):
        note = Step("retries", "some of these tries are repeated, so fewer requests fail in the end", Mark.NOTE)
        tail = Tail(tail.steps, merged(outcomes)).after(note)
    if len(tails) == 1:
        return tail
    balancer = _BALANCERS.get(cluster.lb_policy) or Cluster.LbPolicy.Name(cluster.lb_policy).lower().replace("_", " ")
    text = "by the load that endpoints report" if cluster.HasField("load_balancing_policy") else balancer
    return tail.after(Step("balancer", text, sources=reasons.setting_source(hop, name, "balancer")))


def _loopback_note(flow: Flow) -> Step:
    result = "the answer is 503" if flow.http else "the connection is closed"
    hint = f"bind it to all addresses, or give a Sidecar's ingress the defaultEndpoint 127.0.0.1:{flow.port}"
    return Step("application", f"if it listens on loopback alone, {result}", Mark.NOTE, hint=hint)


def _is_http2(cluster: Cluster, flow: Flow) -> bool:
    options = http_options(cluster)
    if options.HasField("use_downstream_protocol_config"):
        return flow.is_http2
    return options.explicit_http_config.HasField("http2_protocol_options")


def _targets(hop: Hop, cluster: Cluster, flow: Flow) -> Iterator[tuple[Flow, float, bool]]:
    """Each with its weight, and whether it is marked for mutual TLS."""
    if cluster.HasField("cluster_type") and cluster.cluster_type.name != DNS_CLUSTER:
        name = flow.layers[0].server_name if flow.layers else without_port(flow.http.authority) if flow.http else ""
        yield flow._replace(address=name), 1, False
        return
    if cluster.type == Cluster.ORIGINAL_DST:
        yield flow._replace(port=cluster.original_dst_lb_config.upstream_port_override.value or flow.port), 1, False
        return
    assignment = hop.config.endpoints(cluster.name) if cluster.type == Cluster.EDS else cluster.load_assignment
    groups = [group for group in assignment.endpoints if group.lb_endpoints] if assignment else []
    first = min((group.priority for group in groups), default=0)
    for group in (group for group in groups if group.priority == first):
        weights = [member.load_balancing_weight.value or 1 for member in group.lb_endpoints]
        by_locality = cluster.common_lb_config.HasField("locality_weighted_lb_config")
        scale = group.load_balancing_weight.value / sum(weights) if by_locality else 1
        if not scale:
            continue
        for member, weight in zip(group.lb_endpoints, weights, strict=True):
            address, port = endpoint_address(member)
            yield flow._replace(address=address, port=port), weight * scale, has_mutual_tls(member)


def _socket(cluster: Cluster, flow: Flow, is_marked: bool) -> base_pb2.TransportSocket:
    """The transport socket for an endpoint. A cluster has at most one besides its default."""
    if cluster.HasField("transport_socket_matcher"):
        tree = cluster.transport_socket_matcher.matcher_tree
        noted = {DESTINATION: flow.destination, MESHED_POD: "true" if flow.is_to_meshed_pod else ""}
        is_marked = noted[unpacked(tree.input.typed_config, FilterStateInput).key] in tree.exact_match_map.map
    matches = cluster.transport_socket_matches
    return matches[0].transport_socket if matches and is_marked else cluster.transport_socket


def _tls(hop: Hop, socket: base_pb2.TransportSocket, host: str, protocol: str) -> ClientHello | None:
    if (context := upstream_tls(socket)) is None:
        return None
    common = context.common_tls_context
    certificates = [secret.name for secret in common.tls_certificate_sds_secret_configs]
    protocols = (protocol,) if protocol else tuple(common.alpn_protocols)
    if certificates != [WORKLOAD_CERTIFICATE]:
        name = host if host and is_dns_name(host.strip("[]")) else context.sni
        return ClientHello(name, protocols, has_certificate=bool(certificates))
    names = common.combined_validation_context.default_validation_context.match_typed_subject_alt_names
    return ClientHello(context.sni, protocols, identity_of(hop), tuple(san.matcher.exact for san in names), True)


def _tls_step(hop: Hop, cluster: str, tls: ClientHello | None) -> Step:
    sources = reasons.setting_source(hop, cluster, "tls")
    if tls and tls.identity:
        text = f"mutual TLS, as {tls.identity.removeprefix('spiffe://')}"
    elif tls:
        text = f"TLS to {tls.server_name or 'no name'}" + (", with a client certificate" if tls.has_certificate else "")
    elif not hop.proxy.is_authenticated:
        text = "none: this proxy has no certificate"
    else:
        text = "none" if sources else "none: the destination is not known to take mutual TLS"
    return Step("tls", text, sources=sources)
