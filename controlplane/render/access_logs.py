from envoy.config.accesslog.v3 import accesslog_pb2

from controlplane.model.access_log import AccessLog


def access_logs(log: AccessLog | None) -> list[accesslog_pb2.AccessLog]:
    return []
