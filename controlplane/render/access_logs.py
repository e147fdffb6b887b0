import json

from envoy.config.accesslog.v3 import accesslog_pb2
from envoy.extensions.access_loggers.stream.v3 import stream_pb2

from controlplane.model.proxy_settings import AccessLog
from controlplane.render.protobuf import pack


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
