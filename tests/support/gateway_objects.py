"""Short ways to write the objects of the Gateway API."""

from tests.support.objects import manifest

GROUP = "gateway.networking.k8s.io"
NAME_LABEL = f"{GROUP}/gateway-name"
EVERYWHERE = {"namespaces": {"from": "All"}}


def api_object(kind, name, namespace="book", created=None, **spec):
    return manifest(
        f"{GROUP}/v1", kind, name, namespace, created, spec={k: v for k, v in spec.items() if v is not None}
    )


def listener(name="http", port=80, protocol="HTTP", hostname=None, secret=None, **more):
    """It is open to the routes of all namespaces."""
    tls = {"tls": {"certificateRefs": [secret if isinstance(secret, dict) else {"name": secret}]}} if secret else {}
    named = {"hostname": hostname} if hostname else {}
    return {"name": name, "port": port, "protocol": protocol, "allowedRoutes": EVERYWHERE, **named, **tls, **more}


def passthrough(name="tls", port=443, hostname=None):
    return listener(name, port, "TLS", hostname, tls={"mode": "Passthrough"})


def kubernetes_gateway(*listeners, name="edge", namespace="istio-system", bound_to=None, **spec):
    addresses = {"addresses": [{"type": "Hostname", "value": bound_to}]} if bound_to else {}
    spec = {"gatewayClassName": "meshctl", "listeners": list(listeners or [listener()]), **addresses, **spec}
    return api_object("Gateway", name, namespace, **spec)


def listener_set(name, *listeners, gateway="edge", **more):
    return api_object("ListenerSet", name, parentRef=parent(gateway), listeners=list(listeners), **more)


def parent(name="edge", namespace="istio-system", **more):
    return {"name": name, "namespace": namespace, **more}


def service_parent(name, **more):
    return {"group": "", "kind": "Service", "name": name, **more}


def backend(name, port=9080, **more):
    return {"name": name, "port": port, **more}


def prefix(value):
    return {"path": {"type": "PathPrefix", "value": value}}


def exact(value):
    return {"path": {"type": "Exact", "value": value}}


def a_filter(type_, **settings):
    section = {"URLRewrite": "urlRewrite", "CORS": "cors"}.get(type_, type_[0].lower() + type_[1:])
    return {"type": type_, section: settings}


def rule(*backends, match=None, **more):
    """A backend may be just a Service's name."""
    references = [backend(entry) if isinstance(entry, str) else entry for entry in backends]
    return {"backendRefs": references, **({"matches": [match]} if match else {}), **more}


def api_route(name, *rules, kind="HTTPRoute", parents=None, **more):
    return api_object(kind, name, parentRefs=parents or [parent()], rules=list(rules), **more)


def reference_grant(namespace, from_kind, from_namespace, to_kind, name=None):
    referrers = [{"group": GROUP, "kind": from_kind, "namespace": from_namespace}]
    targets = [{"group": "", "kind": to_kind, **({"name": name} if name else {})}]
    return api_object(
        "ReferenceGrant", f"{from_kind}-{to_kind}".lower(), namespace, **{"from": referrers, "to": targets}
    )


def ca_config_map(name, *roots, namespace="book"):
    bundle = "".join(root.certificate.read_text() for root in roots)
    return manifest("v1", "ConfigMap", name, namespace, data={"ca.crt": bundle})


def backend_tls_policy(name, service, section=None, created=None, ca="ca", hostname="app.test", **validation):
    """`ca` is a ConfigMap's name, or a list of references."""
    target = service_parent(service, **({"sectionName": section} if section else {}))
    references = [{"group": "", "kind": "ConfigMap", "name": ca}] if isinstance(ca, str) else ca
    validation = {"hostname": hostname, **({"caCertificateRefs": references} if references else {}), **validation}
    return api_object("BackendTLSPolicy", name, created=created, targetRefs=[target], validation=validation)
