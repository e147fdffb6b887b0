"""Traffic through `meshctl-ovn`, with real ovn-northd, ovn-controller and Open vSwitch."""

import json
import re
from socket import SOCK_DGRAM, SOCK_STREAM

import pytest

from meshctl.cli import main
from tests.support.components import eventually
from tests.support.objects import pod
from tests.support.ovn import NODE, NODE6, NODES, PLACES, PODS, VIP, VIP6, Chassis, addresses, ask, settings, web

EXTERNAL = "198.51.100.7"
CALLERS = {"client": addresses("left", 20), "host": addresses("outside", 100)}
CLIENT = pod("client", CALLERS["client"], {"sidecar.istio.io/inject": "false"})


@pytest.fixture(scope="module")
def _chassis(tmp_path_factory):
    chassis = Chassis(tmp_path_factory.mktemp("ovn"))
    try:
        chassis.serve()
        chassis.boot()
        yield chassis
    finally:
        chassis.close()


@pytest.fixture
def ovn(_chassis):
    apply(_chassis)
    yield _chassis
    assert [each for each in _chassis.control_plane.events() if "traceback" in each] == []


def apply(ovn, pods=PODS, **spec):
    written = web(clusterIPs=[VIP, VIP6], externalIPs=[EXTERNAL], **spec)
    ovn.write(settings(), *NODES, CLIENT, *pods, written)
    backends = {f"{each['status']['podIP']}:80" for each in pods}

    def is_written():
        row = ovn.balancers().get("meshctl/lab/book/web/tcp")
        assert row and set(filter(None, row["vips"][f"{VIP}:8080"].split(","))) == backends
        return ("tp_src" in row["selection_fields"]) != ("sessionAffinity" in spec)

    eventually(is_written, 60)
    ovn.nbctl("--wait=hv", "sync")


def from_all(source):
    return {(name, source) for name in PLACES}


def test_pods_and_hosts_reach_four_backends(ovn):
    assert ovn.answers("client", VIP, 8080) == from_all(CALLERS["client"][0])
    assert ovn.answers("host", VIP, 8080) == from_all(CALLERS["host"][0])
    assert ovn.answers("host", NODE, 30062) == from_all(CALLERS["host"][0])


def test_a_pod_reaches_itself_from_the_vip(ovn):
    own = addresses(*PLACES["web-1"])[0]
    assert ovn.answers("web-1", VIP, 8080) == from_all(own) - {("web-1", own)} | {("web-1", VIP)}


@pytest.mark.parametrize(
    ("caller", "switch", "address", "number"),
    [("client", "left", VIP, 8080), ("host", "outside", NODE, 30062)],
)
def test_ovn_trace_lists_the_backends_of_meshctl_trace(ovn, capsys, caller, switch, address, number):
    apply(ovn, PODS[1:])
    source, own = CALLERS[caller][0], ovn.nbctl("lsp-get-addresses", caller).split()[0]
    router = ovn.nbctl("get", "Logical_Router_Port", f"to-{switch}", "mac").strip('"')
    packet = f'inport=="{caller}" && eth.src=={own} && eth.dst=={router} && ip.ttl==64 && ip4.src=={source}'
    said = ovn.run("ovn-trace", "--ct=new", switch, f"{packet} && ip4.dst=={address} && tcp.dst=={number}")
    who = ["--from=client.book"] if caller == "client" else [f"--source-ip={source}"]
    assert main(["trace", f"tcp://{address}:{number}", *who, "-f", str(ovn.config), "-o=json"]) == 0
    ours = {f"{each['address']}:{each['port']}" for each in json.loads(capsys.readouterr().out)["outcomes"]}
    assert set(re.search(r"backends=([^;)]+)", said)[1].split(",")) == ours and len(ours) == 3


@pytest.mark.slow
@pytest.mark.parametrize("caller", CALLERS)
@pytest.mark.parametrize(("kind", "number", "node_port"), [(SOCK_STREAM, 8080, 30062), (SOCK_DGRAM, 5353, 30053)])
def test_every_frontend_spreads(ovn, caller, kind, number, node_port):
    frontends = {VIP: number, EXTERNAL: number, NODE: node_port, VIP6: number, NODE6: node_port}
    for address, port in frontends.items():
        assert ovn.answers(caller, address, port, kind) == from_all(CALLERS[caller][":" in address]), address


@pytest.mark.slow
@pytest.mark.parametrize(
    ("address", "number", "kind"),
    [(VIP, 8080, SOCK_STREAM), (VIP, 5353, SOCK_DGRAM), (NODE, 30062, SOCK_STREAM), (VIP6, 8080, SOCK_STREAM)],
)
def test_hairpin_with_the_only_backend(ovn, address, number, kind):
    apply(ovn, PODS[:1])
    assert ovn.call("web-1", address, number, kind) == ("web-1", address)


@pytest.mark.slow
@pytest.mark.parametrize("caller", CALLERS)
def test_no_backend_is_refused_and_not_left_to_time_out(ovn, caller):
    apply(ovn, [])
    tcp, udp = [(VIP, 8080), (NODE, 30062), (VIP6, 8080)], [(VIP, 5353, SOCK_DGRAM), (NODE, 30053, SOCK_DGRAM)]
    for frontend in (*tcp, *udp):
        with pytest.raises(ConnectionRefusedError):
            ovn.call(caller, *frontend)


@pytest.mark.slow
@pytest.mark.parametrize("caller", CALLERS)
def test_a_connection_keeps_its_pod_and_a_udp_flow_leaves_one_that_has_gone(ovn, caller):
    apply(ovn, PODS[:1])
    with ovn.connect(caller, VIP, 8080) as stream, ovn.connect(caller, VIP, 5353, SOCK_DGRAM) as flow:
        for pods in (PODS[:1], PODS):
            apply(ovn, pods)
            assert {ask(each)[0] for each in (stream, flow) * 20} == {"web-1"}
        apply(ovn, PODS[1:])
        assert ask(stream)[0] == "web-1"
        eventually(lambda: ask(flow)[0] != "web-1")


@pytest.mark.slow
def test_each_client_keeps_to_one_pod(ovn):
    clients = [addresses("outside", number)[0] for number in range(101, 131)]
    ovn.members["host"].run("ip", "-batch", "-", stdin="".join(f"address add {each}/32 dev eth0\n" for each in clients))

    def chosen():
        answers = [ovn.answers("host", VIP, 8080, source=each, count=5) for each in clients]
        assert {len(each) for each in answers} == {1}
        return {source: name for [(name, source)] in answers}

    apply(ovn, sessionAffinity="ClientIP")
    assert set(chosen().values()) == set(PLACES)
    assert len(ovn.answers("client", VIP, 8080)) == len(ovn.answers("client", VIP6, 8080)) == 1
    # A pod takes the place of another, whose address comes first. Only that one's clients move.
    apply(ovn, PODS[:3], sessionAffinity="ClientIP")
    before = chosen()
    apply(ovn, PODS[1:], sessionAffinity="ClientIP")
    assert chosen() == {source: name.replace("web-1", "web-4") for source, name in before.items()}


@pytest.mark.slow
def test_traffic_outlives_a_restart_of_either_side(ovn):
    everyone = from_all(CALLERS["client"][0])
    ovn.control_plane.kill()
    assert ovn.answers("client", VIP, 8080) == everyone
    ovn.control_plane.start()
    apply(ovn, PODS[:1])
    ovn.kill("ovnnb_db")
    ovn.write(settings(), *NODES, *PODS, web())
    assert {name for name, _ in ovn.answers("client", VIP, 8080)} == {"web-1"}
    ovn.start()
    eventually(lambda: ovn.answers("client", VIP, 8080) == everyone)
