"""Meshes that are large in some other way than the number of their services.

Each is added to the usual mesh, which has at least the twenty services of the namespace n0.
"""

import base64
import datetime
import ipaddress
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from benchmarks import world
from benchmarks.measure import new_address, new_mark, route_change
from benchmarks.references import ECDS, EDS, RDS
from benchmarks.world import INJECTED, PER_NAMESPACE, SYSTEM, Pod
from tests.support import objects, policies

_ADDRESSES = ipaddress.ip_network("10.128.0.0/16")
_HTTP = [objects.port("http", world.PORT)]
_SLICE_SIZE = 100


class Shape(NamedTuple):
    """`edit` gives what `route_change` does, with no type of resource if no proxy is to be sent anything."""

    objects: Sequence[dict]
    pods: Sequence[Pod]  # Those whose proxies connect.
    edit: Callable = lambda: route_change(0)
    edits_in_a_row: int = 1
    rules: Mapping[int, dict] = {}  # VirtualServices that replace those of the usual mesh, by service.
    mutual_tls: bool = False


def _spread(items, count):
    count = min(count, len(items))
    return [items[number * len(items) // count] for number in range(count)]


def _pod(number, name, namespace, labels):
    return Pod(name, namespace, str(_ADDRESSES[number + 1]), labels | INJECTED)


def _slices(name, pods, ports):
    for start in range(0, len(pods), _SLICE_SIZE):
        endpoints = [pod.endpoint() for pod in pods[start : start + _SLICE_SIZE]]
        yield objects.endpoint_slice(f"{name}-{start}", name, ports, endpoints, pods[0].namespace)


def _application(name, pods, ports=_HTTP, **spec):
    service = objects.service(name, None, ports, pods[0].namespace, **spec)
    return [service, *(pod.manifest() for pod in pods), *_slices(name, pods, ports)]


def _rules(name, namespace, **policy):
    marked = objects.route(name, "v2", match=[{"headers": {"x-mark": {"exact": "none"}}}])
    return [
        objects.destination_rule(name, "v1", "v2", namespace=namespace, **policy),
        objects.virtual_service(name, marked, objects.route(name, "v1"), namespace=namespace),
    ]


def _renaming_last_route(rule):
    def edit():
        *others, last = rule["spec"]["http"]
        mark = new_mark()
        return RDS, mark, rule | {"spec": rule["spec"] | {"http": [*others, last | {"name": mark}]}}

    return edit


def source_labels(services, proxies):
    callers = _spread(range(services), proxies)
    rules = {service: world.rule_by_caller(service, caller) for service, caller in enumerate(callers)}
    pods = [world.pod(caller, 1) for caller in callers]
    return Shape([], pods, _renaming_last_route(rules[0]), rules=rules, mutual_tls=True)


def namespace_rules(services, proxies):
    callers = _spread(range(0, services, PER_NAMESPACE), proxies)
    rules = [world.vendor_rule("vendor", caller) for caller in callers]
    return Shape([world.vendor_entry(), *rules], [world.pod(caller, 1) for caller in callers], mutual_tls=True)


def workload_rules(services, proxies):
    callers = _spread(range(services), proxies)
    rules = [
        world.vendor_rule(f"s{caller}-vendor", caller, workloadSelector={"matchLabels": {"app": f"s{caller}"}})
        for caller in callers
    ]
    return Shape([world.vendor_entry(), *rules], [world.pod(caller, 1) for caller in callers])


def sidecars(services, proxies):
    def sidecar(service):
        imported = {0, 1, *((service * 7 + step * 131) % services for step in range(3))}
        hosts = (f"*/{world.host(other)}" for other in sorted(imported))
        return objects.sidecar(f"s{service}", *hosts, app=f"s{service}", namespace=world.namespace_of(service))

    return Shape(list(map(sidecar, range(services))), world.spread_pods(services, proxies))


def private_rules(namespaces, proxies):
    pods = [_pod(number, "app", f"team{number}", {"app": "app"}) for number in range(namespaces)]
    private = {"exportTo": ["."], "trafficPolicy": {"loadBalancer": {"simple": "ROUND_ROBIN"}}}
    manifests = [manifest for pod in pods for manifest in _application("app", [pod])]
    manifests += [objects.destination_rule("app", namespace=pod.namespace, **private) for pod in pods]
    return Shape(manifests, _spread(pods, proxies))


def mesh_policy(cidrs, proxies):
    def policy(*more):
        blocks = [f"{ipaddress.ip_address('11.0.0.0') + 512 * number}/24" for number in range(cidrs)]
        rule = policies.rule({"remoteIpBlocks": [*blocks, *more]})
        return policies.policy("block", rule, app=None, namespace=SYSTEM, action="DENY")

    def edit():
        address = new_address()
        return ECDS, address, policy(f"{address}/32")

    ports = [*_HTTP, objects.port("http-metrics", 9100)]
    pods = [_pod(n, f"app{n}", f"team{n // PER_NAMESPACE}", {"app": f"app{n}"}) for n in range(proxies)]
    manifests = [manifest for pod in pods for manifest in _application(pod.name, [pod], ports)]
    manifests += [objects.sidecar("default", "./*", namespace=SYSTEM), policy()]
    return Shape(manifests, [*pods, world.pod(0, 1)], edit)


def helm_labels(services, proxies):
    def selector(service):
        return {"app.kubernetes.io/instance": "prod", "app.kubernetes.io/name": f"app{service}"}

    def pod(service, version, number):
        return _pod(number, f"app{service}-{number}", "prod", selector(service) | {"version": f"v{version}"})

    manifests, pods = [], []
    for service in range(services):
        pods += (own := [pod(service, version, 2 * service + version - 1) for version in (1, 2)])
        manifests += _application(f"app{service}", own, selector=selector(service)) + _rules(f"app{service}", "prod")

    def edit():
        pods.append(pod(0, 1, len(pods)))
        return None, "", pods[-1].manifest()

    return Shape(manifests, _spread(pods, proxies), edit)


def _tls_secret(name, host):
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.datetime.now(datetime.UTC)
    subject, day = x509.Name.from_rfc4514_string(f"CN={host}"), datetime.timedelta(days=1)
    request = x509.CertificateBuilder(subject, subject, key.public_key(), 1, now - day, now + 90 * day)
    request = request.add_extension(x509.SubjectAlternativeName([x509.DNSName(host)]), critical=False)
    pem = serialization.Encoding.PEM
    entries = {
        "tls.crt": request.sign(key, hashes.SHA256()).public_bytes(pem).decode(),
        "tls.key": key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()).decode(),
    }
    return objects.secret(name, entries) | {"type": "kubernetes.io/tls"}


def tls_gateway(hosts, _proxies):
    pod = Pod("edge", SYSTEM, "10.247.0.1", {"app": "edge", "istio": "ingressgateway", "meshctl.io/proxy": "gateway"})
    servers, secrets, rules = [], [], []
    for number in range(hosts):
        name, host = f"site{number}", f"site{number}.example.com"
        port = {"number": 8443, "name": name, "protocol": "HTTPS"}
        servers.append({"port": port, "hosts": [host], "tls": {"mode": "SIMPLE", "credentialName": name}})
        secrets.append(_tls_secret(name, host))
        route = objects.route(f"s{number % PER_NAMESPACE}")
        rules.append(objects.virtual_service(name, route, hosts=[host], gateways=["edge"], namespace="n0"))
    manifests = [pod.manifest(), objects.gateway("edge", *servers, namespace="n0"), *secrets, *rules]
    return Shape(manifests, [pod], _renaming_last_route(rules[-1]), mutual_tls=True)


def large_service(endpoints, proxies):
    def node(number):
        topology = {"topology.kubernetes.io/region": "region", "topology.kubernetes.io/zone": f"zone{number % 3}"}
        return objects.manifest("v1", "Node", f"node{number}", None, labels=topology)

    def pod(number):
        labels = {"app": "large", "version": f"v{number % 2 + 1}"}
        return _pod(number, f"large-{number}", "n0", labels)._replace(node_name=f"node{number % len(nodes)}")

    nodes = list(map(node, range(120)))
    pods = list(map(pod, range(endpoints)))
    ports = [*_HTTP, objects.port("grpc", 9090), objects.port("http-metrics", 9100)]
    rules = _rules("large", "n0", trafficPolicy={"outlierDetection": {"consecutive5xxErrors": 5}})
    first = next(_slices("large", pods, ports))

    def edit():
        replaced, *others = first["endpoints"]
        address = new_address()
        return EDS, address, first | {"endpoints": [replaced | {"addresses": [address]}, *others]}

    return Shape([*nodes, *_application("large", pods, ports), *rules], pods[:proxies], edit, edits_in_a_row=20)


def large_secrets(count, proxies):
    data = {"content": base64.b64encode(b"x" * 950 * 1024).decode()}

    def secret(name, kind="Opaque", **labels):
        return objects.manifest("v1", "Secret", name, "n0", labels=labels, type=kind, data=data)

    manifests = [secret(f"dashboard{number}") for number in range(count)]
    manifests += [secret(f"release{number}", "helm.sh/release.v1") for number in range(count)]
    pods = world.spread_pods(PER_NAMESPACE, proxies)
    return Shape(manifests, pods, lambda: (None, "", secret("dashboard0", revision=new_mark())), mutual_tls=True)
