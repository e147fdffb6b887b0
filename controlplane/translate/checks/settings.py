"""Findings about the mesh's settings."""

from controlplane.config.diagnostics import Code, Report
from controlplane.config.mesh.mesh_config import MeshConfig
from controlplane.incremental import Database
from controlplane.model.scope import PUBLIC
from controlplane.translate.checks.hosts import source_of
from controlplane.translate.mesh_settings import mesh_config_key
from controlplane.translate.proxies.clusters import service_called
from controlplane.translate.proxies.proxy_settings import tracing

_TRACING = ("data", "mesh", "defaultProviders", "tracing")


def check(db: Database, settings: MeshConfig, report: Report) -> None:
    wanted, key = settings.proxies.tracing, mesh_config_key(db)
    if report.subject != key:
        report.add(Code.NO_EFFECT, ("metadata", "namespace"), f"the mesh's settings are in {key}")
    elif wanted and service_called(db, PUBLIC, wanted.host, key.namespace) is None:
        message = f"there is no Service {wanted.host} that every namespace sees; nothing is traced"
        report.add(Code.MISSING_HOST, _TRACING, message, absent=[source_of(wanted.host, key.namespace)])
    elif wanted and tracing(db) is None:
        protocol = "HTTP" if wanted.path else "gRPC"
        message = f"{wanted.host} has no {protocol} port {wanted.port} to call; nothing is traced"
        report.add(Code.MISSING_PORT, _TRACING, message, f"name the port {protocol.lower()}")
