"""What a sidecar's mutual TLS says, and which endpoints it waits for."""

from tests.support.components import eventually
from tests.support.objects import destination_rule, endpoint_slice, port, route, service, virtual_service
from tests.support.policies import hears_greeting, policy, rule, settles

REVIEWS = "reviews.book.svc.cluster.local"


def test_a_deny_on_the_sni_matches_between_sidecars(secure_mesh):
    client = secure_mesh["client"]
    denied = (f"outbound_.9080_.v1_.{REVIEWS}", f"outbound_.9000_._.{REVIEWS}", "chosen.test")
    own_name = {"name": "named", "trafficPolicy": {"tls": {"mode": "ISTIO_MUTUAL", "sni": "chosen.test"}}}
    subsets = [{"name": "v1", "labels": {"version": "v1"}}, {"name": "all"}, own_name]
    rules = [route("reviews", each["name"], match=[{"uri": {"exact": f"/{each['name']}"}}]) for each in subsets]
    secure_mesh.apply(
        destination_rule("reviews", subsets=subsets),
        virtual_service("reviews", *rules),
        policy("by-sni", rule(when=("connection.sni", *denied)), app="reviews", action="DENY"),
    )
    settles(lambda path: client.get(f"http://reviews:9080/{path}").status, {"v1": 403, "named": 403, "all": 200})
    eventually(lambda: not hears_greeting(client, "reviews", 9000))


def test_an_endpoint_is_left_out_until_its_pod_is_seen(secure_mesh):
    """Each slice also has legacy, which names no Pod. Its answers show that the slice has arrived."""

    def listing(**pod):
        entry = {"addresses": [secure_mesh["reviews-v1"].ip], "targetRef": {"kind": "Pod", **pod}}
        return endpoint_slice("early", "early", [port("http", 9080)], [entry, secure_mesh["legacy"].ip])

    def answering():
        return secure_mesh["client"].pods_answering("http://early:9080/", 30)

    early = service("early", "10.96.1.2", selector=None)
    secure_mesh.learn_addresses([early])
    secure_mesh.apply(early, listing(name="unseen"))
    eventually(lambda: "legacy" in answering())
    assert answering() == {"legacy"}
    secure_mesh.apply(listing(name="reviews-v1"))
    eventually(lambda: answering() == {"legacy", "reviews-v1"})
    secure_mesh.apply(listing(name="reviews-v1", uid="of-a-later-pod-with-this-name"))
    eventually(lambda: answering() == {"legacy"})
