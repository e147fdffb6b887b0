"""Short ways to write a Gateway that gets its own proxies, and its parameters."""

import json

from tests.support.objects import manifest

API = "gateway.networking.k8s.io/v1"
NAME_LABEL = "gateway.networking.k8s.io/gateway-name"
BY_PARAMETERS = {"parametersRef": {"group": "", "kind": "ConfigMap", "name": "shape"}}


def listener(port, protocol="HTTP"):
    return {"name": f"{protocol.lower()}-{port}", "port": port, "protocol": protocol}


def gateway(name="edge", namespace="shop", of_class="meshctl", **spec):
    spec = {"gatewayClassName": of_class, "listeners": [listener(80)], **spec}
    return manifest(API, "Gateway", name, namespace, spec=spec)


def gateway_class(name="meshctl", controller="meshctl.io/gateway-controller", **spec):
    return manifest(API, "GatewayClass", name, None, spec={"controllerName": controller, **spec})


def parameters(name="shape", namespace="shop", labels=None, **patches):
    data = {entry: patch if isinstance(patch, str) else json.dumps(patch) for entry, patch in patches.items()}
    return manifest("v1", "ConfigMap", name, namespace, labels=labels, data=data)


def of_pods(**spec):
    return {"spec": {"template": {"spec": spec}}}
