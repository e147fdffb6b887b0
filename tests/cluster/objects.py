"""Kubernetes objects that run the programs in programs/ from the meshctl image."""

from pathlib import Path

from tests.support.node_build import MESHCTL

PROGRAMS = Path(__file__).with_name("programs")
NETWORKING = "networking.istio.io/v1"
NO_SIDECAR = {"sidecar.istio.io/inject": "false"}


def resource(api_version, kind, name, **fields):
    return {"apiVersion": api_version, "kind": kind, "metadata": {"name": name}, **fields}


def programs():
    return resource("v1", "ConfigMap", "programs", data={path.name: path.read_text() for path in PROGRAMS.glob("*.py")})


def container(name, *argv, **fields):
    mounts = [{"name": "programs", "mountPath": "/programs"}]
    return {"name": name, "image": MESHCTL, "command": list(argv), "volumeMounts": mounts, **fields}


def idle():
    return container("client", "sh", "-c", "trap exit TERM; sleep infinity & wait")


def server(protocol, port):
    """A container whose readiness probe asks the port that it serves."""
    probe = {
        "http": {"httpGet": {"port": port, "path": "/healthz"}},
        "tcp": {"tcpSocket": {"port": port}},
        "grpc": {"grpc": {"port": port}},
    }[protocol] | {"periodSeconds": 1, "timeoutSeconds": 10}
    return container(protocol, "python", "/programs/server.py", protocol, str(port), readinessProbe=probe)


def template(name, containers, labels=None, **spec):
    volumes = [{"name": "programs", "configMap": {"name": "programs"}}]
    return {
        "metadata": {"name": name, "labels": {"app": name} | (labels or {})},
        "spec": {"containers": containers, "volumes": volumes, **spec},
    }


def pod(name, *containers, labels=None):
    """A pod, and a service account of the same name for it."""
    described = template(name, containers, labels, serviceAccountName=name)
    return [resource("v1", "ServiceAccount", name), resource("v1", "Pod", name) | described]


def deployment(name, *containers, replicas):
    spec = {"replicas": replicas, "selector": {"matchLabels": {"app": name}}, "template": template(name, containers)}
    return resource("apps/v1", "Deployment", name, spec=spec)


def service(name, **ports):
    """The name of each port says its protocol."""
    spec = {"selector": {"app": name}, "ports": [{"name": key, "port": port} for key, port in ports.items()]}
    return resource("v1", "Service", name, spec=spec)


def strict():
    return resource("security.istio.io/v1", "PeerAuthentication", "default", spec={"mtls": {"mode": "STRICT"}})


def through_gateway(host, destination, port, gateway="ingressgateway"):
    listener = {"port": {"number": 80, "name": "http", "protocol": "HTTP"}, "hosts": [host]}
    route = {"route": [{"destination": {"host": destination, "port": {"number": port}}}]}
    return [
        resource(NETWORKING, "Gateway", "door", spec={"selector": {"istio": gateway}, "servers": [listener]}),
        resource(NETWORKING, "VirtualService", "door", spec={"hosts": [host], "gateways": ["door"], "http": [route]}),
    ]


def teapot(host):
    """A rule by which the host's callers get 418."""
    rule = {"fault": {"abort": {"httpStatus": 418, "percentage": {"value": 100}}}}
    rule["route"] = [{"destination": {"host": host}}]
    return resource(NETWORKING, "VirtualService", "teapot", spec={"hosts": [host], "http": [rule]})
