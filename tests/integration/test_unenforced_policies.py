"""Status, `wait`, `analyze` and `trace` for policies on a pod with no Envoy, beside what really happens to requests."""

import json

from tests.support.components import eventually
from tests.support.installation import Site
from tests.support.objects import security

LEGACY = {"matchLabels": {"app": "legacy"}}
WHY = "Pod legacy in book: the pods get no sidecar from meshctl, because the namespace is not labelled"


def programmed(mesh, name):
    found = json.loads(mesh.api.kubectl("get", "-n", "book", name, "-o=json")).get("status", {})
    return next(
        ((each["status"], each["reason"]) for each in found.get("conditions", ()) if each["type"] == "Programmed"), None
    )


def test_a_policy_that_no_proxy_enforces_is_not_live(secure_mesh):
    site, names = Site(secure_mesh.api), ("ap/closed", "pa/closed", "ra/closed")
    secure_mesh.apply(
        security("AuthorizationPolicy", "closed", selector=LEGACY),
        security("PeerAuthentication", "closed", selector=LEGACY, mtls={"mode": "STRICT"}),
        security("RequestAuthentication", "closed", selector=LEGACY),
    )
    eventually(lambda: all(programmed(secure_mesh, name) == ("False", "NoProxy") for name in names))
    assert secure_mesh["client"].get("http://legacy:9080/").pod == "legacy"
    status, out, err = site.meshctl("wait", "-n", "book", *names, "--timeout=0")
    assert (status, out) == (1, "") and err.count("is not enforced") == err.count(WHY) == 3
    status, out, _ = site.meshctl("analyze", "-n", "book")
    assert status == 1 and out.count(WHY) == 3
    status, out, _ = site.meshctl("trace", "--from", "client.book", "http://legacy:9080/")
    assert status == 0 and "enforces no policy" in out and "AuthorizationPolicy book/closed" in out

    secure_mesh.api.kubectl("patch", "-n", "book", "ap/closed", "--type=merge", "-p", '{"spec": {"selector": null}}')
    status, out, err = site.meshctl("wait", "-n", "book", "ap/closed")
    assert (status, out) == (0, "AuthorizationPolicy book/closed is live\n") and WHY in err


def test_a_proxy_that_was_started_by_hand_enforces_a_policy_without_the_label(cluster):
    policy = security("AuthorizationPolicy", "closed", selector={"matchLabels": {"app": "reviews"}})
    cluster.api.apply(policy)
    try:
        eventually(lambda: programmed(cluster, "ap/closed") == ("True", "Programmed"))
        eventually(lambda: cluster["client"].get("http://reviews:9080/").status == 403)
    finally:
        cluster.api.delete(policy)
