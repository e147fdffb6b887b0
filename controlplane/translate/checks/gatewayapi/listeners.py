"""Checks of GatewayClasses, Gateways and ListenerSets."""

from controlplane.config.diagnostics import Code, Report
from controlplane.config.gatewayapi.gateway import CONTROLLER, Gateway, GatewayClass, ListenerSet
from controlplane.config.keys import ObjectKey
from controlplane.config.routing.listener import GatewayListener, GrantedSecret, Traffic
from controlplane.incremental import Database
from controlplane.model.proxy import Proxy
from controlplane.translate.checks import expiry, gateways
from controlplane.translate.frontends.gatewayapi.backend_tls import client_certificate_fault
from controlplane.translate.frontends.gatewayapi.classes import gateway_behind, is_our_parent, our_gateway
from controlplane.translate.frontends.gatewayapi.infrastructure import parameters, settled_infrastructure
from controlplane.translate.frontends.gatewayapi.listeners import listeners_of
from controlplane.translate.proxies.auth_policy import auth_policy_of
from controlplane.translate.proxies.chain_policy import admits_every_client
from controlplane.translate.proxies.udp import target_port
from controlplane.translate.registry.namespaces import unseen_namespace
from controlplane.translate.routing.inputs import gateways_of


def _check_udp(db: Database, listener: GatewayListener, report: Report) -> None:
    for workload in gateways_of(db, listener.parent):
        policy = auth_policy_of(db, Proxy("", workload.namespace, (), True, workload.labels))
        if not admits_every_client(db, policy, port := target_port(db, workload, listener.port)):
            message = (
                "an AuthorizationPolicy restricts this port, and cannot be enforced for UDP; all datagrams are dropped"
            )
            hint = f"allow port {port} with no other condition, and limit each DENY or CUSTOM rule to other ports"
            report.add(Code.REFUSED, (*listener.path, "port"), message, hint)


def _check_listeners(db: Database, key: ObjectKey, report: Report) -> None:
    for listener in listeners_of(db, key) or ():
        faults = filter(None, (listener.refusal, *listener.unresolved))
        # A ListenerSet's listener can lack a CA that its Gateway names.
        report.diagnostics += (fault.diagnostic for fault in faults if fault.diagnostic.subject == key)
        if listener.is_open and listener.routing.traffic is Traffic.UDP:
            _check_udp(db, listener.routing, report)
        credential = listener.routing.credential
        for secret in credential.certificates if credential else ():
            if isinstance(secret, GrantedSecret):
                path = (*listener.written.path, "tls", "certificateRefs")
                expiry.check_secrets(db, secret.namespace, [secret.name], path, report)
    gateways.report_conflicts(db, [key], report)


def _check_client_certificate(db: Database, gateway: Gateway, report: Report) -> None:
    if fault := client_certificate_fault(db, gateway):
        report.diagnostics.append(fault.diagnostic)
    elif reference := gateway.client_certificate:
        expiry.check_secrets(db, reference.key.namespace, [reference.key.name], reference.path, report)


def check_class(db: Database, gateway_class: GatewayClass, report: Report) -> None:
    if gateway_class.controller in (CONTROLLER, ""):
        report.diagnostics += gateway_class.problems
        if gateway_class.parameters:
            parameters(db, gateway_class.parameters, report, is_of_class=True)


def check_gateway(db: Database, gateway: Gateway, report: Report) -> None:
    if settled := settled_infrastructure(db, gateway.meta.key):
        report.diagnostics += (*gateway.problems, *(fault.diagnostic for fault in settled.faults), *settled.warnings)
        _check_listeners(db, gateway.meta.key, report)
        _check_client_certificate(db, gateway, report)


def unseen_by_gateway(db: Database, listener_set: ObjectKey) -> list[ObjectKey]:
    """A ListenerSet's Namespace, if its Gateway may allow it by a label that is not in sight."""
    gateway = our_gateway(db, key) if (key := gateway_behind(db, listener_set)) else None
    return unseen_namespace(db, [gateway.listener_namespaces] if gateway else [], listener_set.namespace)


def check_listener_set(db: Database, listener_set: ListenerSet, report: Report) -> None:
    key, parent, path = listener_set.meta.key, listener_set.parent, ("spec", "parentRef")
    if (is_ours := is_our_parent(db, key)) is False:
        return
    report.diagnostics += listener_set.problems
    if is_ours is None:
        hint = "create it, or correct the name and the namespace"
        report.add(Code.MISSING_GATEWAY, path, f"there is no {parent}", hint, [parent])
    elif listeners_of(db, key) is None:
        message = f"{parent} allows no ListenerSet from {key.namespace}; the object has no effect"
        report.add(Code.REFUSED, path, message, "widen the Gateway's allowedListeners", unseen_by_gateway(db, key))
    _check_listeners(db, key, report)
