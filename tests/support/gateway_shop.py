"""What a repository holds for an application behind a managed Gateway: no pod, and no Secret."""

from tests.support.gateway_objects import api_route, kubernetes_gateway, parent
from tests.support.objects import manifest

ON_EDGE = [parent(namespace="book")]


def application(name, namespace="book"):
    ports = [{"name": "app", "port": 9080}, {"name": "dns", "port": 53, "protocol": "UDP"}]
    template = {"metadata": {"labels": {"app": name}}, "spec": {"containers": [{"name": "app", "image": "app"}]}}
    return [
        manifest("v1", "Service", name, namespace, None, spec={"selector": {"app": name}, "ports": ports}),
        manifest("apps/v1", "Deployment", name, namespace, None, spec={"template": template}),
    ]


def edge(*listeners, **more):
    return kubernetes_gateway(*listeners, namespace="book", **more)


def on_edge(name, *rules, section=None, **more):
    return api_route(name, *rules, parents=[ON_EDGE[0] | ({"sectionName": section} if section else {})], **more)


APPS = [*application("a"), *application("b"), *application("c", "team")]
EDGE = edge()
