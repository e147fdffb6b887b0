"""Ingresses as the routing input and as load balancers, and the checks of what they name and what they lose."""

from collections.abc import Iterable, Sequence

from controlplane.config.diagnostics import Code, Diagnostic, FieldPath, Report
from controlplane.config.keys import INGRESS, POD, SECRET, SERVICE, ObjectKey
from controlplane.config.kubernetes.ingress import SHARING_ANNOTATION, Ingress, IngressBackend, IngressPath, IngressTls
from controlplane.config.routing.listener import GatewayListener
from controlplane.config.routing.route_set import BackendRef, HttpRule, RouteSet
from controlplane.incremental import Database, Index
from controlplane.model.balancer import Balancer, BalancerRoute, ProviderName
from controlplane.model.route import normalized, resolved
from controlplane.model.value import Labels
from controlplane.model.words import label_text
from controlplane.translate.frontends import BalancedKind, BalancedObject, FrontEnd
from controlplane.translate.frontends.ingress import gateway, paths
from controlplane.translate.frontends.ingress.paths import HostGroup, LostPath
from controlplane.translate.registry.endpoints import picks_any
from controlplane.translate.registry.services import port_named
from controlplane.translate.registry.workloads import (
    INGRESS_GATEWAY,
    GatewayWorkload,
    gateway_workload,
    ingress_gateway_pods,
    is_ingress_gateway,
)
from controlplane.translate.tables import INGRESSES, SECRETS, SERVICES, mesh_config, settings

_ALL = Index[None, Ingress](INGRESSES, lambda ingress: [(None, ingress)])


def _check_backend(db: Database, backend: IngressBackend, report: Report) -> None:
    key, path = SERVICE.key(report.subject.namespace, backend.service), (*backend.path, "service")
    if (service := db.get(SERVICES, key)) and port_named(service, backend.port) is None:
        ports = ", ".join(f"{port.number} ({port.name})" if port.name else str(port.number) for port in service.ports)
        message = f"{key} has no TCP port {backend.port}; its requests get 503"
        report.add(Code.MISSING_PORT, (*path, "port"), message, f"it has {ports or 'none'}")


def _check_secret(db: Database, tls: IngressTls, report: Report) -> None:
    key, field = SECRET.key(report.subject.namespace, tls.secret), ("spec", "tls", tls.position, "secretName")
    if (secret := db.get(SECRETS, key)) is None:
        report.add(
            Code.MISSING_SECRET,
            field,
            f"there is no {key}; the certificate is left out",
            "create it in the Ingress's namespace, with kubectl create secret tls",
            [key],
        )
    elif isinstance(secret.key_pair, str):
        report.add(
            Code.MISSING_SECRET,
            field,
            f"{key} cannot be used: {secret.key_pair}",
            "give it a PEM certificate as tls.crt, and its key as tls.key",
        )


def _sharing_hint(report: Report) -> str:
    return f"if that is meant, annotate it with {SHARING_ANNOTATION}: {report.subject.namespace}"


def _report_lost_path(lost: LostPath, report: Report) -> None:
    if lost.winner == lost.loser:
        report.add(Code.SHADOWED_RULE, lost.field, "an earlier path of this host is the same", "remove one of the two")
    elif lost.could_share:
        message = f"{lost.winner} already serves these requests; the path is left out"
        report.add(Code.CONFLICT, lost.field, message, _sharing_hint(report))
    else:
        report.add(
            Code.CONFLICT,
            lost.field,
            f"{lost.winner} already has this path of the host; here it is left out",
            "change the path, or remove it from one of the two",
        )


def _check_path(db: Database, path: IngressPath, is_gateway: bool, report: Report) -> None:
    def normalise(text: str) -> str:
        return normalized(text, mesh_config(db).proxies.path_normalization) if is_gateway else resolved(text)

    proxy = "the gateway" if is_gateway else "HAProxy"
    match = path.match.escaped if is_gateway else path.match
    text = f"{match.text or '/'}{'x' if match.kind == 'prefix' else ''}"
    if normalise(text) != text:
        message = f"{proxy} normalises the path of a request first, so none has this one"
        report.add(Code.NO_EFFECT, (*path.field, "path"), message, f"write {normalise(path.match.text)}")


def _check_on_gateway(db: Database, ingress: Ingress, report: Report) -> None:
    if not picks_any(db, home := settings(db).namespace, INGRESS_GATEWAY):
        message = f"no gateway serves it: no pod in {home} has the labels {label_text(INGRESS_GATEWAY)}"
        report.add(
            Code.NO_PODS,
            ("spec",),
            message,
            "start the gateway that meshctl install adds, or use a class of another provider",
            [POD.key(home, "")],
        )
    if ingress.default_backend:
        owners = [
            paths.ingress_of(route) for host in gateway.hosts_of(ingress) if (route := gateway.fallback_of(db, host))
        ]
        if ingress.meta.key not in owners:
            message = f"{owners[0]} already has a default backend; this one is left out"
            report.add(
                Code.CONFLICT, ("spec", "defaultBackend"), message, "use a rule with a host and the path / instead"
            )
    for tls in ingress.tls:
        for host in tls.hosts:
            if owner := gateway.host_owner(db, ingress, host):
                message = f"{owner} already serves {host}; the certificate is not used for it"
                report.add(Code.CONFLICT, ("spec", "tls", tls.position, "hosts"), message, _sharing_hint(report))


def _check(db: Database, ingress: Ingress, report: Report) -> None:
    if (provider := paths.provider_of_class(db, ingress.class_name)) is None:
        return
    report.diagnostics += ingress.problems
    for backend in ingress.backends:
        if backend.service:
            _check_backend(db, backend, report)
    for tls in ingress.tls:
        _check_secret(db, tls, report)
    for path in ingress.paths:
        _check_path(db, path, provider is ProviderName.GATEWAY, report)
    for host in ingress.hosts:
        for lost in paths.joined_paths(db, HostGroup.of(ingress.meta.key, provider, host)).losses:
            if lost.loser == ingress.meta.key:
                _report_lost_path(lost, report)
    if provider is ProviderName.GATEWAY:
        _check_on_gateway(db, ingress, report)


class _Ingresses(BalancedKind):
    parent = gateway.PARENT

    def route_set(self, row: Ingress) -> RouteSet:
        hosts, namespace = gateway.hosts_of(row), row.meta.namespace
        return RouteSet(
            meta=row.meta,
            parents=(gateway.PARENT,),
            hosts=tuple(host or "*" for host in hosts),
            host_fields=tuple(map(row.host_field, hosts)),
            backend_refs=tuple(
                BackendRef((*backend.path, "service"), SERVICE.key(namespace, backend.service), backend.port)
                for backend in row.backends
            ),
        )

    def is_ours(self, db: Database, key: ObjectKey) -> bool:
        return gateway.is_for_gateway(db, key)

    def joined_rules(self, db: Database, host: str) -> Sequence[HttpRule]:
        return gateway.host_rules(db, "" if host == "*" else host)

    def objects(self, db: Database) -> dict[ObjectKey, BalancedObject]:
        return {
            ingress.meta.key: BalancedObject(provider, ingress.reported)
            for ingress in db.find(_ALL, None)
            if (provider := paths.provider_of_class(db, ingress.class_name)) or ingress.reported.conditions
        }

    def balanced_by(self, db: Database, provider: ProviderName) -> Iterable[ObjectKey]:
        return paths.ingresses_of(db, provider)

    def balancer(self, db: Database, key: ObjectKey) -> Balancer | None:
        ingress = db.get(INGRESSES, key)
        if ingress is None or (provider := paths.provider_of_class(db, ingress.class_name)) is None:
            return None
        routes = [
            route
            for host in ingress.hosts
            for route in paths.joined_paths(db, HostGroup.of(key, provider, host)).routes
            if provider is not ProviderName.GATEWAY or paths.ingress_of(route) == key
        ]
        return Balancer(
            kind="Ingress",
            namespace=key.namespace,
            name=key.name,
            provider=provider,
            hosts=ingress.hosts,
            routes=tuple(sorted(routes, key=lambda route: route.path.precedence)),
            fallback=paths.default_route(db, ingress),
            certificates=tuple(gateway.certificates(db, ingress)),
            refusal=ingress.refusal,
        )

    def rule_of(self, route: BalancerRoute) -> HttpRule:
        return gateway.rule_of(route)

    def joined_with(self, db: Database, key: ObjectKey, provider: ProviderName, host: str) -> list[ObjectKey]:
        return [ingress.meta.key for ingress in paths.members(db, HostGroup.of(key, provider, host))]

    def fields_for(self, row: Ingress, host: str, path: str) -> set[FieldPath]:
        matching = {found.field for found in row.paths if found.host == host and found.match.matches(path)}
        return (matching | {row.host_field(host)}) - {("spec",)}

    def is_istios_too(self, db: Database, key: ObjectKey) -> bool:
        ingress = db.get(INGRESSES, key)
        return bool(ingress and (found := paths.class_named(db, ingress.class_name)) and found.is_istios)

    def problems(self, db: Database, row: Ingress) -> tuple[Diagnostic, ...]:
        return row.problems if paths.provider_of_class(db, row.class_name) else ()

    def missing_class(self, db: Database, row: Ingress) -> str:
        name = "default IngressClass" if row.class_name is None else f"IngressClass {row.class_name!r:.80}"
        return "" if paths.class_named(db, row.class_name) else name


class IngressFrontEnd(FrontEnd):
    route_kinds = (_Ingresses(INGRESS),)
    checks = {INGRESS: (_check,)}

    def listeners(self, db: Database, namespace: str, labels: Labels) -> Iterable[GatewayListener]:
        return gateway.all_listeners(db) if is_ingress_gateway(db, namespace, labels) else ()

    def gateways(self, db: Database, parent: ObjectKey) -> list[GatewayWorkload]:
        if parent != gateway.PARENT:
            return []
        found = [gateway_workload(db, pod) for pod in ingress_gateway_pods(db)]
        return found or [GatewayWorkload(settings(db).namespace, INGRESS_GATEWAY)]
