import pytest

from controlplane.injection import InjectionError, NamespaceDefaults, Template, inject, read_defaults
from controlplane.model.proxy_config import ProxyConfig
from meshctl.cli import main
from tests.support.team_gateway import TEMPLATES, gateway_pod
from tests.unit.injection.test_defaults import flag
from tests.unit.injection.test_injection import TEMPLATE, TRAFFIC

CONFIG = "proxy.istio.io/config"
DRAIN = ["bash", "/etc/meshctl/proxy/drain.sh"]


def containers(before, *more):
    after, warnings = inject(before, TEMPLATE, *more)
    assert warnings == ()
    return after["spec"]["initContainers"][0], after["spec"]["containers"][0]


def test_the_charts_pod_becomes_a_gateway_with_no_privilege_and_no_warning():
    before = gateway_pod()
    after, warnings = inject(before, TEMPLATE, keep_istio_out=False)
    assert (before, warnings) == (gateway_pod(), ())
    assert inject(after, TEMPLATE) == (after, ())
    assert after["metadata"]["labels"]["meshctl.io/proxy"] == "gateway"
    [init], [proxy] = after["spec"]["initContainers"], after["spec"]["containers"]
    assert (proxy["image"], "restartPolicy" in proxy, len(proxy["ports"])) == ("envoy:1", False, 1)
    assert proxy["resources"] == before["spec"]["containers"][0]["resources"]
    assert proxy["readinessProbe"]["httpGet"] == {"path": "/healthz/ready", "port": 15021}
    assert after["spec"]["securityContext"] == before["spec"]["securityContext"]
    for context in (init["securityContext"], proxy["securityContext"]):
        assert (context["runAsUser"], context["capabilities"]) == (1337, {"drop": ["ALL"]})


def test_its_init_container_writes_the_limits_and_the_script_that_its_hook_runs(tmp_path):
    defaults = read_defaults({"nodeCapture": True, "userId": 7, "annotations": {f"{TRAFFIC}excludeInboundPorts": "1"}})
    before = gateway_pod({"meshctl.io/max-connections": "4321"})
    spec = inject(before, Template("a", "b", "cp:15012", defaults)).pod["spec"]
    values = {"$(POD_IPS)": "10.0.0.1", "$(MEMORY_LIMIT)": str(2**30), "/etc/meshctl": str(tmp_path)}
    arguments = spec["initContainers"][0]["args"]
    for name, value in values.items():
        arguments = [word.replace(name, value) for word in arguments]
    assert main([*arguments, "--pod=edge"]) == 0
    bootstrap = (tmp_path / "proxy/bootstrap.json").read_text()
    assert "router~" in bootstrap and "4321" in bootstrap and "fixed_heap" in bootstrap
    script = spec["containers"][0]["lifecycle"]["preStop"]["exec"]["command"][1]
    assert "drain_listeners" in (tmp_path / script.removeprefix("/etc/meshctl/")).read_text()


def test_the_least_that_a_pod_can_write():
    after = inject({"metadata": {"annotations": {TEMPLATES: " gateway"}}, "spec": {}}, TEMPLATE).pod
    [proxy] = after["spec"]["containers"]
    assert (proxy["name"], proxy["resources"], flag(proxy, "--concurrency")) == ("istio-proxy", {}, "2")
    assert after["spec"]["securityContext"]["sysctls"] == [
        {"name": "net.ipv4.ip_unprivileged_port_start", "value": "0"}
    ]
    assert after["metadata"]["annotations"]["prometheus.io/port"] == "15090"


def test_other_containers_of_a_gateway_stay_as_they_are():
    before = gateway_pod(initContainers=[{"name": "tune"}])
    logs = {"name": "logs", "livenessProbe": {"tcpSocket": {"port": 80}}, "securityContext": {"runAsUser": 1337}}
    before["spec"]["containers"].append(logs)
    after, warnings = inject(before, TEMPLATE)
    assert (after["spec"]["containers"][1:], after["spec"]["initContainers"][1:]) == ([logs], [{"name": "tune"}])
    assert warnings == ()


def test_on_the_hosts_network_there_is_no_sysctl_and_root_may_bind_low_ports():
    root = {"securityContext": {"runAsUser": 0, "runAsGroup": 0, "capabilities": {"add": ["NET_BIND_SERVICE"]}}}
    before = gateway_pod(container=root, hostNetwork=True, securityContext=None, dnsPolicy="ClusterFirstWithHostNet")
    context = containers(before)[1]["securityContext"]
    assert (context["runAsUser"], context["runAsNonRoot"]) == (0, False)
    assert context["capabilities"] == {"drop": ["ALL"], "add": ["NET_BIND_SERVICE"]}
    assert inject(before, TEMPLATE).pod["spec"]["securityContext"] is None


@pytest.mark.parametrize(
    ("before", "command"),
    [
        (gateway_pod(), [*DRAIN, "5", "25"]),
        (gateway_pod(terminationGracePeriodSeconds=4), [*DRAIN, "2", "2"]),
        (
            gateway_pod({CONFIG: "terminationDrainDuration: 5m"}, terminationGracePeriodSeconds=310),
            [*DRAIN, "300", "305"],
        ),
        (gateway_pod({CONFIG: "terminationDrainDuration: 20s", "meshctl.io/drain-seconds": "1"}), [*DRAIN, "1", "21"]),
        (gateway_pod(container={"lifecycle": {"preStop": {"sleep": {"seconds": 10}}}}), [*DRAIN, "15", "25"]),
        (
            gateway_pod(container={"lifecycle": {"preStop": {"exec": {"command": ["sleep", "9; x"]}}}}),
            ["bash", "-c", f'"$@"; exec {" ".join(DRAIN)} 5 25', "preStop", "sleep", "9; x"],
        ),
    ],
)
def test_how_long_it_drains(before, command):
    assert containers(before)[1]["lifecycle"] == {"preStop": {"exec": {"command": command}}}


def test_proxy_config_of_the_namespace_and_of_the_pod():
    wider = NamespaceDefaults(ProxyConfig(concurrency=7, drain_seconds=9, environment=(("A", "$(B)"),)))
    init, proxy = containers(gateway_pod({CONFIG: "drainDuration: 1m\ngatewayTopology: {numTrustedProxies: 1}"}), wider)
    assert (flag(proxy, "--concurrency"), flag(proxy, "--drain-time-s")) == ("7", "60")
    assert "--drain-time-s=60" in init["args"] and {"name": "A", "value": "$$(B)"} in proxy["env"]
    assert "--concurrency" not in containers(gateway_pod({CONFIG: "concurrency: 0"}), wider)[1]["args"]


@pytest.mark.parametrize(
    ("before", "message"),
    [
        (
            gateway_pod(container={"env": [{"name": "ISTIO_META_ROUTER_MODE", "value": "a"}]}),
            "env[0]: ISTIO_META_ROUTER",
        ),
        (gateway_pod({f"{TRAFFIC}excludeInboundPorts": "80"}), "has no effect on a gateway"),
        (gateway_pod({CONFIG: "terminationDrainDuration: 1m"}), "killed after its grace period of 30 s"),
        (gateway_pod(hostNetwork=True), "ClusterFirstWithHostNet"),
        (gateway_pod(container={"image": "istio/proxyv2:1.24.0"}), "not stock Envoy"),
        (gateway_pod(initContainers=[{"name": "tune", "image": "auto"}]), "only that of istio-proxy is replaced"),
    ],
)
def test_warnings(before, message):
    after, (warning,) = inject(before, TEMPLATE)
    assert message in warning
    assert after["spec"]["containers"][0]["image"] == "envoy:1"


@pytest.mark.parametrize(
    ("before", "message"),
    [
        *((gateway_pod({TEMPLATES: name}), "is not sidecar or gateway") for name in ("gateway,own", "grpc-agent", "")),
        (gateway_pod({TEMPLATES: "sidecar"}), "for a gateway, annotate it"),
        (gateway_pod({"meshctl.io/max-connections": "many"}), "max-connections: 'many' is not"),
        (gateway_pod({CONFIG: "gatewayTopology: {numTrustedProxy: 1}"}), "numTrustedProxy: there is no such field"),
        (gateway_pod(container={"resources": {"limits": {"memory": "32Mi"}}}), "needs at least 64Mi"),
        (gateway_pod(os={"name": "windows"}), "nothing can complete its container istio-proxy"),
    ],
)
def test_refusals(before, message):
    with pytest.raises(InjectionError, match=message):
        inject(before, TEMPLATE)
