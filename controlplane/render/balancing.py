"""How a cluster chooses among its endpoints, and when it leaves one out."""

from envoy.config.cluster.v3 import cluster_pb2, outlier_detection_pb2
from envoy.extensions.load_balancing_policies.client_side_weighted_round_robin.v3 import (
    client_side_weighted_round_robin_pb2,
)
from envoy.extensions.load_balancing_policies.common.v3 import common_pb2

from controlplane.model.cluster import Algorithm, LoadBalancer, OutlierDetection, Utilization, Warmup
from controlplane.render.protobuf import duration, pack, uint32


def _set_slow_start(config: cluster_pb2.Cluster.SlowStartConfig | common_pb2.SlowStartConfig, warmup: Warmup) -> None:
    config.slow_start_window.FromNanoseconds(warmup.duration)
    config.aggression.default_value = warmup.aggression
    config.min_weight_percent.value = warmup.minimum_percent


def _set_utilization(message: cluster_pb2.Cluster, utilization: Utilization, warmup: Warmup | None) -> None:
    config = client_side_weighted_round_robin_pb2.ClientSideWeightedRoundRobin(
        metric_names_for_computing_utilization=utilization.metrics,
        blackout_period=duration(utilization.trusted_after),
        weight_expiration_period=duration(utilization.expires_after),
        weight_update_period=duration(utilization.update_period),
    )
    if warmup:
        _set_slow_start(config.slow_start_config, warmup)
    if utilization.error_penalty_percent is not None:
        config.error_utilization_penalty.value = utilization.error_penalty_percent / 100
    policy = message.load_balancing_policy.policies.add().typed_extension_config
    policy.name = "envoy.load_balancing_policies.client_side_weighted_round_robin"
    policy.typed_config.CopyFrom(pack(config))


def set_balancer(message: cluster_pb2.Cluster, balancer: LoadBalancer) -> None:
    if balancer.utilization:
        _set_utilization(message, balancer.utilization, balancer.warmup)
        return
    message.lb_policy = getattr(cluster_pb2.Cluster, balancer.algorithm.name)
    if balancer.locality.weighs_localities:
        message.common_lb_config.locality_weighted_lb_config.SetInParent()
    if balancer.table_size and balancer.algorithm is Algorithm.MAGLEV:
        message.maglev_lb_config.table_size.value = balancer.table_size
    elif balancer.table_size:
        message.ring_hash_lb_config.minimum_ring_size.value = balancer.table_size
    elif balancer.warmup:
        is_in_turn = balancer.algorithm is Algorithm.ROUND_ROBIN
        config = message.round_robin_lb_config if is_in_turn else message.least_request_lb_config
        _set_slow_start(config.slow_start_config, balancer.warmup)


def set_outlier_detection(message: cluster_pb2.Cluster, outliers: OutlierDetection) -> None:
    def enforcement(threshold: int | None) -> int | None:
        return threshold and 100

    detection = outlier_detection_pb2.OutlierDetection(
        consecutive_5xx=uint32(outliers.consecutive_5xx),
        enforcing_consecutive_5xx=uint32(enforcement(outliers.consecutive_5xx)),
        consecutive_gateway_failure=uint32(outliers.consecutive_gateway_errors),
        enforcing_consecutive_gateway_failure=uint32(enforcement(outliers.consecutive_gateway_errors)),
        split_external_local_origin_errors=outliers.split_local_failures,
        consecutive_local_origin_failure=uint32(outliers.consecutive_local_failures),
        # Envoy would also eject by success rate, which nobody asked for.
        enforcing_success_rate=uint32(0),
        enforcing_local_origin_success_rate=uint32(0),
        interval=duration(outliers.interval),
        base_ejection_time=duration(outliers.base_ejection_time),
        max_ejection_percent=uint32(outliers.max_ejection_percent),
    )
    message.outlier_detection.CopyFrom(detection)
    # Envoy's default of 50% would send requests to ejected endpoints again as soon as half are out.
    message.common_lb_config.healthy_panic_threshold.value = outliers.min_health_percent
