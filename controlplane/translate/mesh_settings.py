"""The mesh's settings, as a query for each, so that changing one recompiles nothing that depends on another."""

from controlplane.config.istio.destination import OutboundPolicy
from controlplane.config.keys import CONFIG_MAP, ObjectKey
from controlplane.config.mesh.mesh_config import NAME, MeshConfig
from controlplane.incremental import Database, query
from controlplane.model.auth_policy import Authorizer
from controlplane.model.names import Naming
from controlplane.translate.tables import MESH_CONFIGS, settings


def mesh_config_key(db: Database) -> ObjectKey:
    return CONFIG_MAP.key(settings(db).namespace, NAME)


def mesh_config(db: Database) -> MeshConfig:
    return db.get(MESH_CONFIGS, mesh_config_key(db)) or MeshConfig()


@query
def authorizer_named(db: Database, name: str) -> Authorizer | None:
    return next((each for each in mesh_config(db).authorizers if each.name == name), None)


@query
def jwks_roots(db: Database) -> bytes:
    return settings(db).system_roots + mesh_config(db).jwks_roots


@query
def naming(db: Database) -> Naming:
    return mesh_config(db).naming


@query
def mesh_outbound_policy(db: Database) -> OutboundPolicy:
    return mesh_config(db).outbound_policy


@query
def trust_domains(db: Database) -> tuple[str, ...]:
    return mesh_config(db).trust_domains
