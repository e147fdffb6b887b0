"""A bug raises on one object."""

import json

from tests.faults.bugs import IN_COMPILER, IN_PARSER
from tests.faults.mesh import URL
from tests.support.components import eventually
from tests.support.objects import route, security, virtual_service

SPARE = "http://spare:9080/"


def marking(name, mark, subset=None):
    return virtual_service(name, route(name, subset, headers={"request": {"set": {"x-mark": mark}}}))


def await_accepted(mesh, name, reason):
    def check():
        found = json.loads(mesh.api.kubectl("get", "-n", "book", name, "-o=json"))
        conditions = {each["type"]: each for each in found.get("status", {}).get("conditions", ())}
        accepted = conditions.get("Accepted", {})
        return (accepted.get("reason"), accepted.get("observedGeneration")) == (reason, found["metadata"]["generation"])

    eventually(check)


def test_a_rule_keeps_its_last_output_and_all_else_moves_on(mesh):
    client = mesh["client"]
    mesh.api.apply(marking("reviews", "last", "v1"))
    eventually(lambda: client.get(URL).seen.get("x-mark") == "last")
    for number, word in enumerate((IN_PARSER, IN_COMPILER)):
        mesh.api.apply(marking("reviews", word, "v1"), marking("spare", f"moved-{number}"))
        eventually(lambda number=number: client.get(SPARE).seen.get("x-mark") == f"moved-{number}")
        await_accepted(mesh, "vs/reviews", "InternalError")
        assert client.get(URL).seen["x-mark"] == "last"
    mesh.replace_spare_envoy()
    assert mesh["spare"].get(URL).seen["x-mark"] == "last"
    assert mesh.control_plane.metric("meshctl_internal_errors") == 1
    mesh.api.apply(marking("reviews", "mended", "v1"))
    await_accepted(mesh, "vs/reviews", "Accepted")
    assert mesh.control_plane.metric("meshctl_internal_errors") == 0


def test_a_new_policy_fails_closed(mesh):
    def denying(path):
        rules = [{"to": [{"operation": {"paths": [f"/{path}"]}}]}]
        return security(
            "AuthorizationPolicy", "p", selector={"matchLabels": {"app": "spare"}}, action="DENY", rules=rules
        )

    for path, status in ((IN_COMPILER, 403), ("secret", 200), (IN_PARSER, 403)):
        mesh.api.apply(denying(path))
        eventually(lambda status=status: mesh["client"].get(SPARE).status == status)
    await_accepted(mesh, "ap/p", "InternalError")
    mesh.api.kubectl("delete", "-n", "book", "ap/p")
    eventually(lambda: mesh["client"].get(SPARE).status == 200)
