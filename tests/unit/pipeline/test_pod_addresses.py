"""Who holds the lists of pods' addresses, and what their churn costs."""

import ipaddress
from datetime import UTC, datetime, timedelta

import pytest
from cryptography import x509
from envoy.service.discovery.v3.discovery_pb2 import DeltaDiscoveryRequest
from msgspec.structs import replace

from controlplane.ca.authority import Authority
from controlplane.model.tls import KeyPair
from controlplane.xds.messages import decode_request
from controlplane.xds.resources import ECDS, LDS
from controlplane.xds.session import POD_ADDRESS_BYTES_A_SECOND, Session
from meshctl.inputs.rendered import Rendered
from tests.support import certificates
from tests.support.compiled import SIDECAR, Compiled, contents
from tests.support.objects import istio, pod, port, service, sidecar
from tests.support.policies import policy

CLIENT = replace(SIDECAR, is_authenticated=True)
HTTP = "pod-addresses|9080|http"


def meshed(number, app="reviews", namespace="book", **more):
    address = str(ipaddress.ip_address("10.1.0.0") + number)
    return pod(f"{app}-{number}", address, {"app": app, "meshctl.io/proxy": "sidecar"}, namespace, **more)


def changed(compiled, *manifests):
    before = contents(compiled.snapshot(CLIENT))
    compiled.apply(*manifests)
    return {key for key, content in contents(compiled.snapshot(CLIENT)).items() if before.get(key) != content}


def test_a_pod_changes_one_list_when_it_comes_and_none_when_it_is_ready():
    compiled = Compiled(service("reviews", "10.96.0.1"), service("db", "10.96.0.2", [port("tcp", 5432)]), meshed(1))
    assert changed(compiled, meshed(2, ready=False)) == {("ECDS", HTTP)}
    assert {kind for kind, _ in changed(compiled, meshed(2))} == {"EDS"}


def test_a_list_has_only_what_is_imported_and_may_be_long():
    shops = service("shop", namespace="other"), meshed(9000, "shop", "other")
    compiled = Compiled(service("reviews"), *map(meshed, range(2500)), *shops, sidecar("default", "./*"))
    addresses = Rendered(compiled.snapshot(CLIENT)).pod_addresses(9080, is_http=True)
    assert len(addresses) == 2500 and shops[1]["status"]["podIP"] not in addresses


@pytest.mark.parametrize("protocol", ["HTTP", "HTTP_PROXY"])
@pytest.mark.parametrize("place", [{"bind": "127.0.0.1"}, {"captureMode": "NONE"}])
def test_a_listener_at_an_address_of_its_own_needs_none(protocol, place):
    egress = {"hosts": ["*/*"], "port": {"number": 9080, "protocol": protocol, "name": "a"}, **place}
    compiled = Compiled(service("reviews", "10.96.0.1"), meshed(1), istio("Sidecar", "default", egress=[egress]))
    assert any(name.endswith("127.0.0.1_9080") for name in compiled.names(LDS, CLIENT))
    assert HTTP not in compiled.names(ECDS, CLIENT)


def test_long_lists_are_spaced_out_and_hold_up_no_policy():
    def push(now, *manifests):
        compiled.apply(*manifests)
        session.snapshot = compiled.snapshot(CLIENT)
        responses = session.poll(now)
        for response in responses:
            ask(now, response_nonce=response.nonce)
        return {resource.name for response in responses for resource in response.resources}

    def ask(now, **fields):
        request = DeltaDiscoveryRequest(type_url=ECDS.value, **fields)
        session.receive(decode_request(request.SerializeToString(), True), now)

    compiled = Compiled(service("reviews"), *map(meshed, range(3000)))
    session = Session(compiled.snapshot(CLIENT), True)
    ask(0, resource_names_subscribe=[HTTP, "http-authorization"])
    assert push(0) == {HTTP, "http-authorization"}
    assert push(1, meshed(3001)) == {HTTP}
    assert push(1.1, meshed(3002)) == set()
    size = len(compiled.snapshot(CLIENT)[ECDS].get(HTTP).content(ECDS))
    assert (due := session.deadline(1.1)) == pytest.approx(1 + size / POD_ADDRESS_BYTES_A_SECOND, abs=0.01)
    assert push(due) == {HTTP}
    assert push(due + 0.1, meshed(3003), policy("closed", app=None)) == {HTTP, "http-authorization"}


@pytest.mark.parametrize(
    ("constraint", "count"), [("permitted;URI:cluster.local", 2), ("excluded;IP:0.0.0.0/0.0.0.0", 1)]
)
def test_a_certificate_has_addresses_unless_its_ca_constrains_them(tmp_path, constraint, count):
    pair = certificates.make(tmp_path, "ca", is_ca=True, extensions=[f"nameConstraints={constraint}"])
    authority = Authority(KeyPair(chain := pair.certificate.read_bytes(), pair.key.read_bytes()), [chain])
    issued, _ = authority.issue(["spiffe://cluster.local/a", "10.0.0.1"], datetime.now(UTC), timedelta(hours=1))
    extensions = x509.load_pem_x509_certificate(issued.chain).extensions
    assert len(extensions.get_extension_for_class(x509.SubjectAlternativeName).value) == count
