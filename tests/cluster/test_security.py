"""Who can reach what, in a STRICT namespace whose pods were injected by the webhook."""

import json

import pytest
from cryptography import x509

from tests.cluster import objects
from tests.cluster.installation import meshctl
from tests.cluster.workloads import PATIENCE, injected_namespace
from tests.support.components import eventually

pytestmark = pytest.mark.timeout(900)

NAMESPACE = "access"
SERVER = "http://server:8080/"
PROTOCOLS = {"http": 8080, "tcp": 8081, "grpc": 8082}


@pytest.fixture(scope="module")
def workloads(mesh):
    items = [
        objects.strict(),
        objects.service("server", **PROTOCOLS),
        *objects.pod("server", *(objects.server(protocol, port) for protocol, port in PROTOCOLS.items())),
        *objects.pod("alice", objects.idle()),
        *objects.pod("bob", objects.idle()),
        *objects.pod("outsider", objects.idle(), labels=objects.NO_SIDECAR),
    ]
    with injected_namespace(mesh, NAMESPACE, *items) as workloads:
        yield workloads


def address(workloads, pod):
    return workloads.get("pod", pod)["status"]["podIP"]


def test_strict_refuses_a_pod_with_no_sidecar(workloads):
    assert workloads.await_status("alice", SERVER, 200) == "server"
    assert workloads.fetch("outsider", SERVER)[0] == 0

    # It was STRICT that refused, and not the network.
    workloads.kubectl("delete", "peerauthentication", "default")
    try:
        workloads.await_status("outsider", SERVER, 200)
    finally:
        workloads.apply(objects.strict())
    workloads.await_status("outsider", SERVER, 0)


def test_probes_open_no_way_around_strict(workloads):
    server = address(workloads, "server")
    for port, path in ((8080, "/healthz"), (8080, "/"), (8081, "/")):
        workloads.await_status("outsider", f"http://{server}:{port}{path}", 0)
    # The port that answers the kubelet leads to the probe's path alone.
    probe = workloads.get("pod", "server")["spec"]["containers"][0]["readinessProbe"]["httpGet"]
    assert workloads.fetch("outsider", f"http://{server}:{probe['port']}{probe['path']}")[0] == 200
    for path in ("/", "/healthz", f"{probe['path']}/../../slow"):
        assert workloads.fetch("outsider", f"http://{server}:{probe['port']}{path}")[0] == 404


@pytest.mark.slow
def test_each_kind_of_probe_fails_when_the_application_stops_listening(workloads):
    def await_unready(*expected):
        def check():
            statuses = workloads.get("pod", "server")["status"]["containerStatuses"]
            assert {status["name"] for status in statuses if not status["ready"]} == set(expected)
            assert [status["restartCount"] for status in statuses] == [0, 0, 0]
            return True

        eventually(check, PATIENCE)

    await_unready()
    closed = []
    try:
        for protocol in PROTOCOLS:
            workloads.kubectl("exec", "server", "-c", protocol, "--", "touch", "/tmp/closed")
            closed.append(protocol)
            await_unready(*closed)
    finally:
        for protocol in closed:
            workloads.kubectl("exec", "server", "-c", protocol, "--", "rm", "/tmp/closed")
    await_unready()


@pytest.mark.slow
def test_a_principal_rule_admits_one_service_account_and_refuses_another(workloads):
    workloads.await_status("bob", SERVER, 200)
    rule = {"from": [{"source": {"principals": [f"cluster.local/ns/{NAMESPACE}/sa/alice"]}}]}
    spec = {"selector": {"matchLabels": {"app": "server"}}, "rules": [rule]}
    workloads.apply(objects.resource("security.istio.io/v1", "AuthorizationPolicy", "only-alice", spec=spec))
    try:
        workloads.await_status("bob", SERVER, 403)
        assert workloads.fetch("alice", SERVER) == (200, "server")
        # The same server behind a port that the mesh takes for plain TCP.
        workloads.await_status("bob", "http://server:8081/", 0)
        assert workloads.fetch("alice", "http://server:8081/") == (200, "server")
    finally:
        workloads.kubectl("delete", "authorizationpolicy", "only-alice")
    workloads.await_status("bob", SERVER, 200)


@pytest.mark.slow
def test_the_first_request_after_wait_obeys_on_every_pooled_connection_and_the_rest_stay_open(workloads):
    def look():
        print(file=client.stdin, flush=True)
        return json.loads(client.stdout.readline())

    def deny(**operation):
        spec = {
            "selector": {"matchLabels": {"app": "server"}},
            "action": "DENY",
            "rules": [{"to": [{"operation": operation}]}],
        }
        workloads.apply(objects.resource("security.istio.io/v1", "AuthorizationPolicy", "closed", spec=spec))
        meshctl(workloads.node, "wait", "-n", NAMESPACE, "ap/closed")

    workloads.await_status("alice", SERVER, 200)
    with workloads.start("alice", "held_connections.py", "server", "24") as client:
        try:
            assert look() == {"pooled": [200] * 24, "websocket": True, "tcp": 200}
            deny(ports=["8080"], paths=["/private"])
            assert look() == {"pooled": [403] * 24, "websocket": True, "tcp": 200}
            deny(ports=["8081"])
            assert look() == {"pooled": [200] * 24, "websocket": True, "tcp": 0}
        finally:
            client.stdin.close()
            workloads.kubectl("delete", "authorizationpolicy", "closed", "--ignore-not-found")
    workloads.await_status("alice", "http://server:8081/", 200)


def token(workloads, pod, audience="meshctl"):
    binding = ["--bound-object-kind=Pod", f"--bound-object-name={pod}"]
    return workloads.kubectl("create", "token", pod, f"--audience={audience}", *binding).strip()


def ask_for_certificate(workloads, token, pod, **metadata):
    """The stream's status, and the identities that it was given."""
    node_id = f"sidecar~{address(workloads, pod)}~{pod}.{NAMESPACE}~{NAMESPACE}.svc.cluster.local"
    question = {
        "address": "meshctl.istio-system.svc:15012",
        "root": workloads.get("configmap", "meshctl-ca-root")["data"]["root-cert.pem"],
        "token": token,
        "node": {"id": node_id, "metadata": metadata},
        "secrets": ["default"],
    }
    answer = workloads.run("outsider", "xds_client.py", stdin=json.dumps(question))
    certificates = [x509.load_pem_x509_certificate(pem.encode()) for pem in answer["certificates"]]
    names = [each.extensions.get_extension_for_class(x509.SubjectAlternativeName).value for each in certificates]
    return answer["status"], [str(name.value) for each in names for name in each]


@pytest.mark.slow
def test_a_token_for_one_pod_gets_nothing_of_another(workloads):
    alices = token(workloads, "alice")
    own = ("OK", [f"spiffe://cluster.local/ns/{NAMESPACE}/sa/alice", address(workloads, "alice")])
    assert ask_for_certificate(workloads, alices, "alice") == own
    assert ask_for_certificate(workloads, alices, "alice", SERVICE_ACCOUNT="bob", LABELS={"app": "bob"}) == own
    assert ask_for_certificate(workloads, alices, "bob") == ("PERMISSION_DENIED", [])


@pytest.mark.slow
def test_only_a_token_made_for_the_mesh_is_taken(workloads):
    for wrong in ("", token(workloads, "alice", audience="another")):
        assert ask_for_certificate(workloads, wrong, "alice") == ("UNAUTHENTICATED", [])


@pytest.mark.slow
def test_a_job_reaches_the_mesh_at_its_first_try_and_completes(workloads):
    workloads.await_status("alice", SERVER, 200)
    request = objects.container("request", "python", "/programs/client.py", "expect", SERVER)
    template = objects.template("once", [request], restartPolicy="Never")
    workloads.apply(objects.resource("batch/v1", "Job", "once", spec={"backoffLimit": 0, "template": template}))
    workloads.wait("wait", "--for=condition=Complete", "job/once")
    assert json.loads(workloads.kubectl("logs", "job/once", "-c", "request")) == [200, "server"]
