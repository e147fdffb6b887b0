"""Short ways to write NetworkPolicies and rights, and the ExternalNames that lead into a cluster."""

from tests.support.objects import manifest

_RBAC = "rbac.authorization.k8s.io"
# Each would lead a gateway in istio-system to the Service other/shop or its pod, or to itself.
NAMES_INSIDE = [
    "shop.other.svc.cluster.local",
    "shop.other.svc.cluster.local.",
    "shop.other.svc",
    "shop.other",
    "shop.other.",
    "shop-0.shop.other",
    "10-244-0-41.shop.other.svc.cluster.local",
    "10-244-0-41.other.pod.cluster.local",
    "10-244-0-41.other.pod",
    "shop",
    "10.244.0.41",
    "10.244.41",
    "0xa.0xf4.0x0.0x29",
    "localhost",
    "a.localhost",
    "127.0.0.1",
]


def network_policy(name, *rules, app=None, namespace="book", **spec):
    spec = {"podSelector": {"matchLabels": {"app": app}} if app else {}, "ingress": list(rules), **spec}
    return manifest("networking.k8s.io/v1", "NetworkPolicy", name, namespace, spec=spec)


def right_to(verb, *secrets, account="", group="", namespace="book"):
    """A Role and its binding. With no `secrets`, it is for all of them."""
    name, subject = f"{verb}-{account or 'group'}", {"kind": "ServiceAccount", "name": account, "namespace": namespace}
    rule = {"apiGroups": [""], "resources": ["secrets"], "verbs": [verb], "resourceNames": list(secrets)}
    subjects = [{"kind": "Group", "apiGroup": _RBAC, "name": group} if group else subject]
    role = {"apiGroup": _RBAC, "kind": "Role", "name": name}
    return (
        manifest(f"{_RBAC}/v1", "Role", name, namespace, rules=[rule]),
        manifest(f"{_RBAC}/v1", "RoleBinding", name, namespace, roleRef=role, subjects=subjects),
    )
