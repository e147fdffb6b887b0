"""Asking Kubernetes whose a token is, and reading its answer."""

from typing import Any

from controlplane.kube.api import api_path
from controlplane.model.proxy import PodIdentity

# A token made for us is good for nothing else, and the token that a pod uses for the API server is no good here.
AUDIENCE = "meshctl"
REVIEW_PATH = api_path("authentication.k8s.io", "tokenreviews")


class Unauthenticated(Exception):
    pass


def review_request(token: str) -> dict[str, Any]:
    spec = {"token": token, "audiences": [AUDIENCE]}
    return {"apiVersion": "authentication.k8s.io/v1", "kind": "TokenReview", "spec": spec}


def identity_in(review: dict[str, Any]) -> PodIdentity:
    status = review.get("status", {})
    if not status.get("authenticated") or AUDIENCE not in status.get("audiences", ()):
        raise Unauthenticated(f"the token is not valid for the audience {AUDIENCE}")
    user = status["user"]
    name, uid = (user.get("extra", {}).get(f"authentication.kubernetes.io/pod-{key}") for key in ("name", "uid"))
    match user["username"].split(":"):
        case ["system", "serviceaccount", namespace, account] if name and uid:
            return PodIdentity(namespace, name[0], uid[0], account)
    raise Unauthenticated("the token is not bound to a pod")
