"""The NAME of `meshctl describe service`."""

import difflib

from controlplane.config.kubernetes.service import Service
from controlplane.model.names import host_covers
from controlplane.translate.registry.hosts import definitions, hosts_in, service_namespaces
from controlplane.translate.registry.services import domains
from meshctl.errors import CommandError
from meshctl.inputs.mesh import CompiledMesh


def find_service(mesh: CompiledMesh, text: str, namespace: str | None) -> Service:
    """By any DNS name or address of a Service, or by a host or the name of a ServiceEntry."""
    db, name = mesh.db, text.lower()
    hosts = {host for each in service_namespaces(db) for host in hosts_in(db, each)}
    known = [service for host in sorted(hosts) for service in definitions(db, host)]

    def is_named(service: Service) -> bool:
        if name == service.meta.name:
            return namespace in (None, service.meta.namespace)
        return name.rstrip(".") == service.host if service.is_entry else name in domains(db, service, False)

    covering = sorted((each for each in known if host_covers(each.host, name)), key=lambda each: -len(each.host))
    found = [each for each in known if is_named(each)] or covering[:1]
    found = [each for each in found if each.meta.namespace == mesh.world.namespace] or found
    found = [each for each in found if not each.is_entry] or found
    if len(meant := sorted({each.host for each in found})) > 1:
        raise CommandError(f"{text} may be any of {', '.join(meant)}; write one of those")
    if found:
        return found[0]
    spellings = [each.host if each.is_entry else f"{each.meta.name}.{each.meta.namespace}" for each in known]
    alike = difflib.get_close_matches(name, sorted(set(spellings)), 3, 0.5)
    place = f" in {namespace}" if namespace and "." not in name else ""
    raise CommandError(
        f"there is no Service or ServiceEntry {text}{place}"
        + (f"; did you mean {' or '.join(alike)}?" if alike else "")
    )
