"""A team's own gateway, with the fields that Istio's gateway chart gives one by default."""

TEMPLATES = "inject.istio.io/templates"
_RBAC = "rbac.authorization.k8s.io"


def gateway_pod(annotations=None, container=None, **spec):
    scrape = {"prometheus.io/scrape": "true", "prometheus.io/port": "15020", "prometheus.io/path": "/stats/prometheus"}
    inject = {"sidecar.istio.io/inject": "true"}
    proxy = {
        "name": "istio-proxy",
        "image": "auto",
        "env": None,
        "ports": [{"name": "http-envoy-prom", "containerPort": 15090, "protocol": "TCP"}],
        "resources": {"requests": {"cpu": "100m", "memory": "128Mi"}, "limits": {"cpu": "2000m", "memory": "1024Mi"}},
        "securityContext": {
            "runAsNonRoot": True,
            "privileged": False,
            "allowPrivilegeEscalation": False,
            "readOnlyRootFilesystem": True,
            "capabilities": {"drop": ["ALL"]},
        },
    }
    return {
        "metadata": {
            "labels": {"app": "edge", "istio": "edge", **inject},
            "annotations": {TEMPLATES: "gateway", **inject, **scrape, **(annotations or {})},
        },
        "spec": {
            "serviceAccountName": "edge",
            "securityContext": {"sysctls": [{"name": "net.ipv4.ip_unprivileged_port_start", "value": "0"}]},
            "terminationGracePeriodSeconds": 30,
            "containers": [proxy | (container or {})],
            **spec,
        },
    }


def gateway_objects(namespace, pod=None):
    def named(api_version, kind, **fields):
        return {"apiVersion": api_version, "kind": kind, "metadata": {"name": "edge", "namespace": namespace}, **fields}

    selector = {"app": "edge", "istio": "edge"}
    ports = [{"name": name, "port": port} for name, port in (("status-port", 15021), ("http2", 80), ("https", 443))]
    return [
        named("v1", "ServiceAccount"),
        named(
            f"{_RBAC}/v1",
            "Role",
            rules=[{"apiGroups": [""], "resources": ["secrets"], "verbs": ["get", "watch", "list"]}],
        ),
        named(
            f"{_RBAC}/v1",
            "RoleBinding",
            roleRef={"apiGroup": _RBAC, "kind": "Role", "name": "edge"},
            subjects=[{"kind": "ServiceAccount", "name": "edge"}],
        ),
        named("v1", "Service", spec={"type": "LoadBalancer", "selector": selector, "ports": ports}),
        named("apps/v1", "Deployment", spec={"selector": {"matchLabels": selector}, "template": pod or gateway_pod()}),
    ]
