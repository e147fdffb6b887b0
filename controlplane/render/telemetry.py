"""Access logs and tracing."""

import json

from envoy.config.accesslog.v3 import accesslog_pb2
from envoy.config.trace.v3 import opentelemetry_pb2
from envoy.extensions.access_loggers.stream.v3 import stream_pb2
from envoy.extensions.filters.network.http_connection_manager.v3 import http_connection_manager_pb2
from envoy.extensions.tracers.opentelemetry.resource_detectors.v3 import environment_resource_detector_pb2

from controlplane.model.proxy import AccessLog, Tracing
from controlplane.render.protobuf import pack

_TRACER = "envoy.tracers.opentelemetry"


def access_logs(log: AccessLog | None) -> list[accesslog_pb2.AccessLog]:
    if log is None:
        return []
    config = stream_pb2.StderrAccessLog() if log.to_stderr else stream_pb2.StdoutAccessLog()
    if log.is_json:
        config.log_format.json_format.update(json.loads(log.format))
    else:
        config.log_format.text_format_source.inline_string = log.format.removesuffix("\n") + "\n"
    name = f"envoy.access_loggers.{'stderr' if log.to_stderr else 'stdout'}"
    return [accesslog_pb2.AccessLog(name=name, typed_config=pack(config))]


def _exporter(tracing: Tracing) -> opentelemetry_pb2.OpenTelemetryConfig:
    config = opentelemetry_pb2.OpenTelemetryConfig()
    if tracing.path:
        uri = config.http_service.http_uri
        uri.uri, uri.cluster = f"http://{tracing.host}:{tracing.port}{tracing.path}", tracing.cluster
        uri.timeout.FromNanoseconds(tracing.timeout)
        for name, value in tracing.headers:
            config.http_service.request_headers_to_add.add(header={"key": name, "value": value})
    else:
        config.grpc_service.envoy_grpc.cluster_name = tracing.cluster
        config.grpc_service.envoy_grpc.authority = f"{tracing.host}:{tracing.port}"
        config.grpc_service.timeout.FromNanoseconds(tracing.timeout)
        for name, value in tracing.headers:
            config.grpc_service.initial_metadata.add(key=name, value=value)
    # Proxies share their listeners, so each finds its service's name in its own OTEL_RESOURCE_ATTRIBUTES.
    detector = pack(environment_resource_detector_pb2.EnvironmentResourceDetectorConfig())
    config.resource_detectors.add(name=f"{_TRACER}.resource_detectors.environment", typed_config=detector)
    return config


def set_tracing(manager: http_connection_manager_pb2.HttpConnectionManager, tracing: Tracing) -> None:
    manager.tracing.provider.name = _TRACER
    manager.tracing.provider.typed_config.CopyFrom(pack(_exporter(tracing)))
    manager.tracing.random_sampling.value = tracing.sampling.percent
    if length := tracing.max_tag_length or tracing.sampling.max_path_length:
        manager.tracing.max_path_tag_length.value = length
    for tag in tracing.sampling.tags:
        if tag.variable:
            manager.tracing.custom_tags.add(
                tag=tag.name, environment={"name": tag.variable, "default_value": tag.value}
            )
        elif tag.header:
            manager.tracing.custom_tags.add(
                tag=tag.name, request_header={"name": tag.header, "default_value": tag.value}
            )
        else:
            manager.tracing.custom_tags.add(tag=tag.name, literal={"value": tag.value})
