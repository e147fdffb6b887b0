"""Services and Ingresses to the neutral model, and `meshctl get loadbalancers`."""

import asyncio
import json

import pytest
import yaml

from controlplane.config.keys import INGRESS
from controlplane.config.kubernetes.reported import cleared, patch_body, reported
from controlplane.kube.api import ApiError
from controlplane.model.balancer import ProviderName, one_label_match
from controlplane.providers.context import BalancerState
from controlplane.status import balancers as reports
from controlplane.status import writer
from controlplane.translate.balancers import balancers
from meshctl.cli import main
from tests.support.compiled import Compiled
from tests.support.objects import (
    annotated,
    backend,
    handed_to,
    host_rule,
    ingress,
    ingress_class,
    manifest,
    path,
    pod,
    port,
    security,
    service,
)

SIDECAR = {"app": "web", "meshctl.io/proxy": "sidecar"}
PODS = [pod("web-1", "10.0.0.1", SIDECAR), pod("web-2", "10.0.0.2", SIDECAR, terminating=True, node="node-b")]
CLASSES = [ingress_class("mesh", "meshctl.io/envoy"), ingress_class("metal", "meshctl.io/haproxy")]
WEB = service("web", "10.96.0.1")
DEFAULT = {"ingressclass.kubernetes.io/is-default-class": "true"}


def found(compiled, provider):
    return {key.name: each for key, each in balancers(compiled.compiler.db, provider).items()}


def exposed(name="web", address="10.96.0.1", **spec):
    ports = [port("http", 8080, 80, nodePort=30062), port("dns", 53, protocol="UDP")]
    return handed_to("meshctl-ovn", service(name, address, ports, **{"type": "NodePort"} | spec))


def test_a_service_has_a_frontend_for_each_address_and_node_port():
    written = exposed(externalIPs=["192.0.2.1"], externalTrafficPolicy="Local", sessionAffinity="ClientIP")
    balancer = found(Compiled(*PODS, written, service("other", "10.96.0.2")), ProviderName.OVN)["web"]
    assert [(each.kind, each.transport, each.address, each.port, each.is_local) for each in balancer.frontends] == [
        ("cluster", "TCP", "10.96.0.1", 8080, False),
        ("node", "TCP", "", 30062, True),
        ("external", "TCP", "192.0.2.1", 8080, True),
        ("cluster", "UDP", "10.96.0.1", 53, False),
        ("external", "UDP", "192.0.2.1", 53, True),
    ]
    tcp, udp = balancer.pools
    assert [(each.address, each.port) for each in (*tcp.usable(False), *udp.usable(False))] == [
        ("10.0.0.1", 80),
        ("10.0.0.1", 53),
    ]
    assert [each.pod for each in tcp.usable(False, "node-b")] == ["web-2"]
    assert balancer.affinity_seconds == 10_800


def test_no_service_takes_another_s_address_or_node_port():
    older, newer = exposed(created="2020"), exposed("late", "10.96.0.2", created="2021", externalIPs=["10.96.0.3"])
    compiled = Compiled(older, newer, service("plain", "10.96.0.3", created="2022"))
    assert {each.kind for each in found(compiled, ProviderName.OVN)["late"].frontends} == {"cluster"}
    assert sorted(each.message for each in compiled.diagnostics()) == [
        "10.96.0.3:53 belongs to Service book/plain",
        "10.96.0.3:8080 belongs to Service book/plain",
        "node port 30062 belongs to Service book/web",
    ]


def test_external_addresses_beyond_the_limit_are_reported_and_left_out():
    compiled = Compiled(exposed(externalIPs=[f"198.18.{n // 200}.{n % 200}" for n in range(1001)]))
    assert sum(each.kind == "external" for each in found(compiled, ProviderName.OVN)["web"].frontends) == 2000
    assert [each.message for each in compiled.diagnostics()] == [
        "addresses times ports exceed 2,000; those from 198.18.5.0 on are not served"
    ]


def test_listing_a_node_s_address_as_external_takes_no_node_port():
    node = manifest("v1", "Node", "a", None, status={"addresses": [{"type": "InternalIP", "address": "192.0.2.1"}]})
    ports = [port("a", 30062), port("b", 31000), port("c", 80), port("d", 30063, nodePort=30063)]
    other = service("other", "10.96.0.2", ports, type="NodePort", externalIPs=["192.0.2.1"], created="2020")
    web = exposed(created="2021", healthCheckNodePort=31000)
    compiled = Compiled(node, handed_to("meshctl-envoy", web), handed_to("meshctl-ovn", other))
    frontends = found(compiled, ProviderName.OVN)["other"].frontends
    assert [(each.kind, each.port) for each in frontends if each.kind != "cluster"] == [
        ("external", 80),
        ("node", 30063),
    ]
    assert sorted(each.message for each in compiled.diagnostics() if each.subject.name == "other") == [
        "192.0.2.1:30062 belongs to Service book/web",
        "192.0.2.1:31000 belongs to Service book/web",
    ]


def test_the_address_of_a_load_balancer_that_proxies_is_left_to_it():
    published = [{"ip": "192.0.2.1"}, {"ip": "192.0.2.2", "ipMode": "VIP"}, {"ip": "192.0.2.3", "ipMode": "Proxy"}]
    written = exposed(type="LoadBalancer") | {"status": {"loadBalancer": {"ingress": published}}}
    frontends = found(Compiled(written), ProviderName.OVN)["web"].frontends
    assert {each.address for each in frontends if each.kind == "external"} == {"192.0.2.1", "192.0.2.2"}


@pytest.mark.parametrize(
    ("objects", "provider"),
    [
        ([ingress("a", of_class="metal")], ProviderName.HAPROXY),
        ([ingress("a", of_class="istio")], ProviderName.GATEWAY),
        ([ingress("a", of_class="istio"), ingress_class("istio", "example.com/other")], None),
        ([ingress("a", of_class="nginx")], None),
        ([ingress("a", of_class=None)], None),
        ([annotated(ingress("a", of_class=None), {"kubernetes.io/ingress.class": "metal"})], ProviderName.HAPROXY),
        ([ingress("a", of_class=None), annotated(CLASSES[1], DEFAULT)], ProviderName.HAPROXY),
        (
            [
                ingress("a", of_class=None),
                annotated(CLASSES[1], DEFAULT),
                annotated(ingress_class("b", "b.io/b", "2020"), DEFAULT),
            ],
            None,
        ),
    ],
)
def test_the_class_picks_the_provider(objects, provider):
    compiled = Compiled(*CLASSES, *objects)
    assert [each for each in ProviderName if found(compiled, each)] == [each for each in [provider] if each]


def test_paths_are_in_their_order_of_precedence():
    paths = [
        path("/", "web"),
        path("/a/", "web"),
        path("/a", "web", "Exact"),
        path("/ab.*", "web", "ImplementationSpecific"),
    ]
    routes = found(Compiled(*CLASSES, WEB, ingress("a", host_rule("a.test", *paths))), ProviderName.GATEWAY)["a"].routes
    for asked, position in {"/": 0, "/a": 2, "/a/": 1, "/a/b": 1, "/ac": 0, "/abc": 3}.items():
        assert next(each.field[-1] for each in routes if each.path.matches(asked)) == position


def test_a_wildcard_stands_for_one_label():
    names = ("a.b.test", "x.b.test", "x.y.b.test", "b.test")
    assert [one_label_match(each, ["a.b.test", "*.b.test"]) for each in names] == ["a.b.test", "*.b.test", "", ""]


def test_mistakes_are_reported_on_our_ingresses_alone():
    def flawed(name, of_class):
        paths = [path("/a", "absent"), path("/a", "web"), path("/b", "web", port="grpc"), path("c d", "web")]
        written = ingress(name, host_rule("", *paths), of_class=of_class, tls=[{"secretName": "absent"}])
        return annotated(written, {"nginx.ingress.kubernetes.io/rewrite-target": "/"})

    compiled = Compiled(*CLASSES, WEB, flawed("ours", "mesh"), flawed("theirs", "nginx"))
    assert compiled.problems() == [
        ("NoEffect", "metadata.annotations.nginx.ingress.kubernetes.io/rewrite-target"),
        ("MissingHost", "spec.rules[0].http.paths[0].backend.service.name"),
        ("ShadowedRule", "spec.rules[0].http.paths[1]"),
        ("MissingPort", "spec.rules[0].http.paths[2].backend.service.port"),
        ("InvalidField", "spec.rules[0].http.paths[3].path"),
        ("MissingSecret", "spec.tls[0].secretName"),
    ]


def test_plain_text_to_a_strict_backend_is_reported():
    ingresses = [ingress(name, of_class=name, defaultBackend=backend("web", 8080)) for name in ("mesh", "metal")]
    compiled = Compiled(*CLASSES, *PODS, exposed(), *ingresses)
    assert compiled.problems() == []
    compiled.apply(security("PeerAuthentication", "strict", mtls={"mode": "STRICT"}))
    assert [(each.code, str(each.subject)) for each in compiled.diagnostics()] == [
        ("TlsMismatch", "Ingress book/metal"),
        ("TlsMismatch", "Service book/web"),
    ]


def test_they_are_listed(tmp_path, capsys):
    objects = [*CLASSES, *PODS, exposed(), ingress("shop", defaultBackend=backend("web", "http"))]
    (tmp_path / "all.yaml").write_text(yaml.safe_dump_all(objects))
    assert main(["get", "loadbalancers", "-f", str(tmp_path)]) == 0
    assert [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()] == [
        "NAMESPACE NAME PROVIDER ADDRESSES BACKENDS STATE",
        "book ingress/shop meshctl.io/envoy none 10.0.0.1:80 NotApplied",
        "book service/web meshctl-ovn 10.96.0.1:8080, *:30062, 10.96.0.1:53/UDP 10.0.0.1:80, 10.0.0.1:53 NotApplied",
    ]
    main(["get", "lb", "web", "-o=json", "-f", str(tmp_path)])
    [entry] = json.loads(capsys.readouterr().out)["loadBalancers"]
    assert entry["addresses"] == ["10.96.0.1:8080", "*:30062", "10.96.0.1:53/UDP"]


def test_annotations_that_do_nothing_are_reported():
    ignored = ["kubernetes.io/ingress.allow-http", "meshctl.io/share-host-with"]
    others = ["cert-manager.io/issuer", "kubernetes.io/ingress.class", "meshctl.io/share-hosts-with"]
    written = annotated(ingress("a", defaultBackend=backend("web")), dict.fromkeys(ignored + others, "mesh"))
    assert Compiled(*CLASSES, WEB, written).problems() == [("NoEffect", f"metadata.annotations.{n}") for n in ignored]


def test_an_ingress_that_is_not_read_whole_or_has_no_class_in_the_input_is_noted(tmp_path, capsys):
    flawed = host_rule("a.test", path("no-slash", "web"))
    objects = [WEB, ingress("ours", flawed, of_class="istio"), ingress("lost", flawed, of_class="mesh")]
    (tmp_path / "all.yaml").write_text(yaml.safe_dump_all(objects))
    main(["get", "loadbalancers", "-f", str(tmp_path)])
    assert "Ingress book/lost is left out: the input has no IngressClass 'mesh'" in capsys.readouterr().err
    main(["trace", "http://a.test/", "-f", str(tmp_path)])
    notes = capsys.readouterr().err
    assert "Ingress book/lost is left out" in notes and notes.count("'no-slash' is not a path") == 1


def test_refused_status_writes_are_retried_together_and_logged_once(monkeypatch, caplog):
    class Refusing:
        async def send(self, _method, where, _body, _media_type):
            sent.append(where)
            if len(sent) == 9:
                done.set()
            raise ApiError(403, f"{where} is forbidden")

    async def scenario():
        status_writer = writer.StatusWriter(Refusing(), lambda _: None, lambda: asyncio.sleep(0))
        reporter = reports.BalancerReporter(status_writer, compiled.compiler)
        tasks = [
            asyncio.create_task(work) for work in (status_writer.run(), reporter.run(lambda *_: BalancerState(True)))
        ]
        await done.wait()
        for task in tasks:
            task.cancel()

    monkeypatch.setattr(writer, "RETRY_SECONDS", 0.01)
    compiled, sent = Compiled(*CLASSES, WEB, *(ingress(name, defaultBackend=backend("web")) for name in "abc")), []
    done = asyncio.Event()
    asyncio.run(scenario())
    paths = [f"/apis/networking.k8s.io/v1/namespaces/book/ingresses/{name}/status" for name in "abc"]
    assert [sorted(sent[start : start + 3]) for start in (0, 3, 6)] == [paths] * 3
    assert [record.object for record in caplog.records] == ["Ingress book/a"]


def test_addresses_are_cleared_only_from_the_version_that_had_ours():
    written = annotated(ingress("a"), {"meshctl.io/addresses": "192.0.2.1"})
    written["metadata"]["resourceVersion"] = "7"
    before = reported(written | {"status": {"loadBalancer": {"ingress": [{"ip": "192.0.2.1"}]}}})
    patch = patch_body(INGRESS.key("book", "a"), before, cleared(before))
    assert (patch["metadata"]["resourceVersion"], patch["status"]) == ("7", {"loadBalancer": {"ingress": None}})


def test_a_service_that_is_made_again_gets_its_status_without_waiting_for_a_retry(monkeypatch):
    class Accepting:
        async def send(self, _method, _where, body, _media_type):
            bodies.put_nowait(body)

    async def scenario():
        status_writer = writer.StatusWriter(Accepting(), lambda _: None, lambda: asyncio.sleep(0))
        reporter = reports.BalancerReporter(status_writer, compiled.compiler)
        async with asyncio.timeout(10), asyncio.TaskGroup() as group:
            tasks = [
                group.create_task(status_writer.run()),
                group.create_task(reporter.run(lambda *_: BalancerState(True))),
            ]
            compiled.apply(exposed() | await bodies.get())
            compiled.apply(exposed())
            again = await bodies.get()
            for task in tasks:
                task.cancel()
        return again

    monkeypatch.setattr(writer, "RETRY_SECONDS", 3600)
    compiled, bodies = Compiled(exposed()), asyncio.Queue()
    assert asyncio.run(scenario())["status"]["conditions"][-1]["reason"] == "Programmed"
