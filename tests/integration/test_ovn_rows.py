"""What `meshctl serve` keeps in a real northbound database, and what it says when it cannot."""

import contextlib
import json
import os
import signal
import sys
from pathlib import Path

import pytest

from tests.support import certificates
from tests.support.api_server import ApiServer
from tests.support.components import eventually
from tests.support.control_plane import MESHCTL, ControlPlane
from tests.support.objects import endpoint_slice, manifest, pod, port, secret, security, service
from tests.support.ovn import NODE, NODES, NORTHBOUND, PODS, SCHEMA, VIP, VIP6, Northbound, node, settings, web
from tests.support.secure_mesh import MANIFESTS, SIDECAR

TCP = "meshctl/lab/book/web/tcp"
OURS = {f"meshctl/lab/book/web/{each}" for each in ("tcp", "udp", "tcp-nodes", "udp-nodes")}
EVERYWHERE = {"left", "right", "gateway"}
WORLD = [*NODES, *PODS[:2], web()]
slow = pytest.mark.slow


@pytest.fixture
def stopped(tmp_path):
    with contextlib.closing(Northbound(tmp_path)) as northbound:
        yield northbound


@pytest.fixture
def ovn(stopped):
    stopped.start()
    stopped.add_topology()
    return stopped


def serve(ovn, *objects, reason="Programmed"):
    ovn.write(*objects or (settings(), *WORLD))
    ovn.serve()
    return ovn.wait_for(reason)


def meaning(ovn):
    """Without the row's identity, or the order of its backends."""
    return {
        name: row | {"_uuid": "", "vips": {vip: set(each.split(",")) for vip, each in row["vips"].items()}}
        for name, row in ovn.balancers().items()
    }


def follows_the_pods(ovn, *objects):
    for count in (3, 2):
        ovn.write(*objects, *NODES, *PODS[:count], web())
        eventually(lambda count=count: len(meaning(ovn)[TCP]["vips"][f"{VIP}:8080"]) == count)


def writer_of(ovn):
    pid = ovn.control_plane.process.pid
    [child] = (word for each in Path(f"/proc/{pid}/task").glob("*/children") for word in each.read_text().split())
    return int(child)


def test_it_repairs_its_own_rows_and_leaves_all_others(ovn):
    ovn.nbctl(*"lb-add theirs 10.96.0.99:80 10.244.1.99:80 -- ls-lb-add left theirs".split())
    other = ["name=meshctl/other/book/web/tcp", 'external_ids:"meshctl.io/owner"=other']
    ovn.nbctl("create", "Load_Balancer", *other)
    foreign = ovn.balancers()
    serve(ovn)
    good = meaning(ovn)
    assert good.keys() == OURS | foreign.keys() and all(good[name]["on"] == EVERYWHERE for name in OURS)
    assert good[TCP]["vips"] == {f"{VIP}:8080": {"10.244.1.11:80", "10.244.1.12:80"}}
    assert good["meshctl/lab/book/web/udp-nodes"]["vips"] == {f"{NODE}:30053": {"10.244.1.11:53", "10.244.1.12:53"}}
    for edit in (
        f"lb-del {TCP}",
        f"set Load_Balancer {TCP} vips:garbage=garbage protocol=sctp options:reject=false selection_fields=eth_src",
        f"set Load_Balancer {TCP} name=renamed",
        f"--id=@new create Load_Balancer_Health_Check vip=x -- add Load_Balancer {TCP} health_check @new",
        f"ls-lb-del left {TCP} -- lr-lb-del gateway {TCP} -- ls-lb-add outside {TCP}",
        'create Load_Balancer name=stray external_ids:"meshctl.io/owner"=lab',
    ):
        ovn.nbctl("--", *edit.split())
        eventually(lambda: meaning(ovn) == good)
    ovn.write(settings(), *NODES, *PODS, service("web", VIP))
    eventually(lambda: ovn.balancers() == foreign)


@slow
def test_a_restart_rewrites_nothing_and_removes_what_has_gone_meanwhile(ovn):
    serve(ovn)
    before, writer = (ovn.folder / "ovnnb_db.db").read_bytes(), writer_of(ovn)
    ovn.control_plane.kill()
    eventually(lambda: not (command := Path(f"/proc/{writer}/cmdline")).exists() or not command.read_text())
    ovn.control_plane.log.unlink()
    serve(ovn)
    assert (ovn.folder / "ovnnb_db.db").read_bytes() == before
    ovn.control_plane.kill()
    ovn.write(settings())
    ovn.control_plane.start()
    eventually(lambda: not ovn.balancers())


@slow
def test_a_database_that_starts_late_hangs_or_loses_everything(stopped):
    ovn = stopped
    assert f"{NORTHBOUND}: Connection refused" in serve(ovn, reason="Unreachable")
    ovn.start()
    assert "no logical switch 'left'" in ovn.wait_for("MissingSwitch")
    ovn.add_topology()
    ovn.wait_for()
    good = meaning(ovn)
    ovn.processes["ovnnb_db"].send_signal(signal.SIGSTOP)
    ovn.wait_for("Unreachable")
    ovn.kill("ovnnb_db")
    (ovn.folder / "ovnnb_db.db").unlink()
    ovn.start()
    ovn.add_topology()
    ovn.wait_for()
    assert meaning(ovn) == good and good[TCP]["on"] == EVERYWHERE


@slow
def test_it_follows_a_cluster_s_leader(stopped):
    ovn, numbers = stopped, (1, 2, 3)
    ovn.run("ovsdb-tool", "create-cluster", ovn.folder / "nb1.db", SCHEMA, "tcp:127.0.0.1:7001")
    for each in numbers[1:]:
        peers = f"tcp:127.0.0.1:700{each}", "tcp:127.0.0.1:7001"
        ovn.run("ovsdb-tool", "join-cluster", ovn.folder / f"nb{each}.db", "OVN_Northbound", *peers)
    for each in numbers:
        ovn.start_database(f"nb{each}", SCHEMA, f"--remote=ptcp:664{each}:127.0.0.1")
    servers = [f"tcp:127.0.0.1:664{each}" for each in numbers]
    for each in servers:
        ovn.run("ovsdb-client", "--timeout=30", "wait", each, "OVN_Northbound", "connected")
    ovn.remote = ",".join(servers)
    ovn.add_topology()
    written = settings(northbound=[each.replace("127.0.0.1", "localhost") for each in servers])
    serve(ovn, written, *WORLD)
    ovn.kill("nb1")
    ovn.remote = ",".join(servers[1:])
    eventually(lambda: ovn.succeeds("ovn-nbctl", f"--db={ovn.remote}", "show"))
    follows_the_pods(ovn, written)
    ovn.wait_for()


@slow
def test_tls(stopped, tmp_path):
    ovn = stopped
    root, stranger = (certificates.make(tmp_path, name, is_ca=True) for name in ("root", "stranger"))
    own = certificates.make(tmp_path, "database", root)
    keys = f"--private-key={own.key}", f"--certificate={own.certificate}", f"--ca-cert={root.certificate}"
    ovn.start("--remote=pssl:6641:127.0.0.1", *keys)
    ovn.add_topology()
    written = settings(northbound=["ssl:127.0.0.1:6641"], tlsSecret="ovn")

    def credentials(issuer, trusted):
        entries = certificates.make(tmp_path, "meshctl", issuer).entries()
        return secret("ovn", entries | {"ca.crt": trusted.certificate.read_text()})

    assert "there is no Secret istio-system/ovn" in serve(ovn, written, *WORLD, reason="InvalidSettings")
    for bad in (credentials(root, stranger), credentials(stranger, root)):
        ovn.write(written, bad, *WORLD)
        assert "TLS failed" in ovn.wait_for("Unreachable")
        ovn.write(written, credentials(root, root), *WORLD)
        ovn.wait_for()
    follows_the_pods(ovn, written, credentials(root, root))


@slow
def test_switches_and_routers_follow_the_settings(ovn):
    serve(ovn)
    ovn.nbctl("lr-add", "distributed")
    ovn.write(settings(switches=["left", "rihgt"]), *WORLD)
    assert ovn.wait_for("MissingSwitch") == "there is no logical switch 'rihgt'"
    assert ovn.balancers()[TCP]["on"] == EVERYWHERE
    ovn.write(settings(routers=["distributed"]), *WORLD)
    ovn.wait_for("NotAGateway")
    odd = 'a "b", c=\\d é'
    ovn.nbctl("ls-add", odd)
    ovn.write(settings(switches=[odd], routers=[]), *WORLD)
    ovn.wait_for("NoRouter")
    assert ovn.balancers()[TCP]["on"] == {odd}
    ovn.nbctl("--add-duplicate", "ls-add", odd)
    ovn.wait_for("AmbiguousSwitch")


@slow
def test_settings_that_are_absent_or_wrong_remove_nothing(ovn):
    serve(ovn, *WORLD, reason="NoSettings")
    ovn.write(settings(owner="No good"), *WORLD)
    assert "data.ovn.owner" in ovn.wait_for("InvalidSettings")
    ovn.write(settings(), *WORLD)
    ovn.wait_for()
    follows_the_pods(ovn, settings(switches="left"))
    eventually(lambda: ovn.wait_for().startswith("earlier settings are in force"))
    before = ovn.balancers()
    ovn.write(*WORLD)
    ovn.wait_for("NoSettings")
    assert ovn.balancers() == before and before[TCP]["on"] == EVERYWHERE


@slow
def test_an_address_that_another_row_has_is_left_to_it(ovn):
    for name, switch, vip in (("near", "left", f"{VIP}:8080"), ("far", "outside", f"{NODE}:30062")):
        ovn.nbctl("lb-add", name, vip, "10.244.1.99:80", "--", "ls-lb-add", switch, name)
    assert serve(ovn, reason="AddressInUse") == f"the Load_Balancer 'near' has TCP {VIP}:8080"
    assert {name for name in OURS if not ovn.balancers()[name]["vips"]} == {TCP}
    near = ovn.balancers()["near"]["_uuid"]
    group = f"--id=@group create Load_Balancer_Group name=all load_balancer={near}"
    ovn.nbctl(*f"ls-lb-del left near -- {group} -- add Logical_Router gateway load_balancer_group @group".split())
    ovn.nbctl("set", "Load_Balancer", "near", "name=grouped", f'vips={{"{VIP}"="10.244.1.99"}}')
    eventually(lambda: ovn.state()[1].endswith(f"'grouped' has UDP {VIP}:5353"))
    assert not ovn.balancers()[TCP]["vips"] and ovn.balancers()["meshctl/lab/book/web/udp"]["vips"]
    ovn.nbctl("lb-del", "grouped")
    ovn.wait_for()
    assert ovn.balancers()[TCP]["vips"]


@slow
def test_two_control_planes_with_one_owner_do_not_fight(ovn):
    serve(ovn)
    (folder := ovn.folder / "second").mkdir()
    (folder / "all.yaml").write_text(json.dumps({"kind": "List", "items": [settings(), *NODES, web("other")]}))
    first = ovn.control_plane
    ovn.control_plane = ControlPlane(ovn.namespace, folder, "127.0.0.1:16010", "--config", folder, monitoring=16014)
    ovn.wait_for("OwnerInUse", "other")
    assert ovn.balancers().keys() == OURS
    first.kill()
    ovn.wait_for(name="other")
    assert ovn.balancers().keys() == {name.replace("web", "other") for name in OURS}


@slow
def test_a_writer_that_dies_is_replaced(ovn):
    serve(ovn)
    os.kill(writer_of(ovn), signal.SIGTERM)
    ovn.wait_for("InternalError")
    follows_the_pods(ovn, settings())
    ovn.wait_for()
    ovn.control_plane.process.terminate()
    assert ovn.control_plane.process.wait() == 0 and ovn.balancers().keys() == OURS


@slow
def test_only_valid_addresses_of_the_right_family_are_written(ovn):
    endpoints = ["10.244.1.11", "10.244.1.12,10.244.1.13", "^template", "10.244.1.999", "fd00::1"]
    listed = endpoint_slice("web", "web", [{"name": "tcp", "port": 80}], endpoints)
    written = web(ports=[port("tcp", 8080, nodePort=70_000)], selector=None, externalIPs=["1.2.3.4:5", "127.0.0.1"])
    serve(ovn, settings(), node("node-a", "node.test"), written, listed, web("b", "10.96.0.11"), web("c", "None"))
    assert ovn.balancers()[TCP]["vips"] == {f"{VIP}:8080": "10.244.1.11:80"}
    ovn.wait_for("NoNodes", "b")
    ovn.wait_for("NoAddress", "c")


@slow
def test_ipv6_clients_are_hashed_where_the_schema_allows(ovn):
    serve(ovn, settings(), *NODES, web(address=VIP6, sessionAffinity="ClientIP"), reason="Unsupported")
    schema = json.loads(SCHEMA.read_text())
    known = schema["tables"]["Load_Balancer"]["columns"]["selection_fields"]["type"]["key"]["enum"][1]
    known += ["ipv6_src", "ipv6_dst"]
    (newer := ovn.folder / "newer.ovsschema").write_text(json.dumps(schema))
    ovn.run("ovsdb-client", "convert", NORTHBOUND, newer)
    ovn.wait_for()
    assert "[ip_src, ipv6_src]" in ovn.run("ovsdb-client", "dump", NORTHBOUND, "Load_Balancer", "selection_fields")


def test_the_control_plane_runs_without_the_extra(stopped):
    stopped.write(settings(), *WORLD)
    without = "import runpy, sys; sys.modules['ovs'] = None; runpy.run_module('meshctl', run_name='__main__')"
    stopped.serve(program=(sys.executable, "-c", without))
    assert "its extra ovn" in stopped.wait_for("MissingExtra")
    stopped.control_plane.wait_until_ready()


@slow
def test_in_a_cluster_it_is_said_on_the_service(ovn):
    api = ApiServer(ovn.namespace, ovn.folder)
    api.install_crds(MANIFESTS)
    api.run_endpoint_slice_controller()
    namespaces = [manifest("v1", "Namespace", name, None) for name in ("book", "istio-system")]
    backend = pod("web-1", "10.244.1.11", {"app": "web"} | SIDECAR)
    api.apply(*namespaces, settings(switches=["left", "late"]), *NODES, backend, web())
    ovn.serve("--kubeconfig", api.kubeconfig)

    def conditions():
        status = json.loads(api.kubectl("get", "service/web", "-n=book", "-o=json"))["status"]
        return {each["type"].partition("/")[2]: each for each in status.get("conditions", ())}

    def says(text):
        assert text in json.dumps(conditions())
        return True

    eventually(lambda: says("there is no logical switch 'late'"), 60)
    assert conditions()["Programmed"]["status"] == "False"
    ovn.nbctl("ls-add", "late")
    eventually(lambda: conditions()["Programmed"]["status"] == "True")
    eventually(lambda: ovn.balancers()[TCP]["vips"] == {f"{VIP}:8080": "10.244.1.11:80"})
    listing = ovn.run(*MESHCTL, "get", "loadbalancers", "-n=book", "-o=json", "--kubeconfig", api.kubeconfig)
    [entry] = json.loads(listing)["loadBalancers"]
    assert (entry["provider"], entry["state"]) == ("meshctl-ovn", "Programmed")
    api.apply(web(externalTrafficPolicy="Local"), security("PeerAuthentication", "strict", mtls={"mode": "STRICT"}))
    eventually(lambda: says("does not honour Local") and says("sends plain text"))
    api.kubectl("label", "service/web", "-n=book", "service.kubernetes.io/service-proxy-name-")
    eventually(lambda: not ovn.balancers() and not conditions())
