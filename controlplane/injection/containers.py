"""The two containers and the volumes that make a sidecar."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import msgspec

from controlplane import ports
from controlplane.injection.defaults import BUILT_IN, PROXY_ID, Defaults
from controlplane.injection.fields import Object
from controlplane.injection.probes import AppProbe
from controlplane.injection.settings import Settings

INIT_CONTAINER = "meshctl-init"
PROXY_CONTAINER = "istio-proxy"
METRICS_PATH = "/stats/prometheus"

_FOLDERS = {name: f"/etc/meshctl/{name}" for name in ("proxy", "roots", "token")}
_BOOTSTRAP = f"{_FOLDERS['proxy']}/bootstrap.json"
# A connection that a policy now refuses lasts this long. Envoy acts on it, and the bootstrap tells the control plane.
_DRAIN_TIME = ("--drain-time-s", "10")
_CA_BUNDLE_KEY = "root-cert.pem"
# The image has no HTTP client but bash. Outbound listeners stay as they are, for the application's last calls.
_DRAIN = (
    f"exec 3<>/dev/tcp/127.0.0.1/{ports.PROXY_ADMIN} && "
    "printf 'POST /drain_listeners?graceful&inboundonly&skip_exit HTTP/1.1\\r\\n"
    "host: localhost\\r\\ncontent-length: 0\\r\\n\\r\\n' >&3 && read -r -t 5 <&3"
)


@dataclass(frozen=True)
class Template:
    """What is the same for every pod of an installation."""

    image: str
    envoy_image: str
    xds_address: str
    defaults: Defaults = BUILT_IN


def init_container(
    template: Template, settings: Settings, workload: str, labels: Mapping[str, str], probes: Sequence[AppProbe]
) -> Object:
    user = template.defaults.user_id
    flags = [
        f"--xds-address={template.xds_address}",
        f"--xds-ca={_FOLDERS['roots']}/{_CA_BUNDLE_KEY}",
        f"--xds-token={_FOLDERS['token']}/token",
        f"--bootstrap={_BOOTSTRAP}",
        "=".join(_DRAIN_TIME),
        *([f"--workload={workload}"] if workload else []),
        *(f"--label={key}={value}" for key, value in sorted(labels.items())),
        *(f"{flag}={','.join(items)}" for flag, items in settings.capture.items()),
        *([f"--proxy-uid={user}", f"--proxy-gid={user}"] if user != PROXY_ID else []),
        *(f"--probe={msgspec.json.encode(probe).decode()}" for probe in probes),
    ]
    fields = {"POD_NAME": "metadata.name", "POD_NAMESPACE": "metadata.namespace", "POD_IPS": "status.podIPs"}
    return {
        "name": INIT_CONTAINER,
        "image": template.image,
        **_pull_policy(template),
        # The kubelet expands $(NAME) in arguments, and turns $$ into $.
        "args": ["proxy", "init", "--ip=$(POD_IPS)", *(flag.replace("$", "$$") for flag in flags)],
        "env": [
            *(_from_field(name, path) for name, path in fields.items()),
            # The legacy iptables takes a lock in /run, which is read-only here.
            {"name": "XTABLES_LOCKFILE", "value": f"{_FOLDERS['proxy']}/xtables.lock"},
        ],
        "resources": template.defaults.init_resources.requirements,
        "securityContext": _security_context(0, "NET_ADMIN", "NET_RAW"),
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "volumeMounts": [{"name": "meshctl-proxy", "mountPath": _FOLDERS["proxy"]}],
    }


def proxy_container(template: Template, settings: Settings, service: str) -> Object:
    def ready(period: int, failures: int) -> Object:
        page = {"path": "/healthz/ready", "port": ports.PROXY_READINESS}
        return {"httpGet": page, "periodSeconds": period, "timeoutSeconds": 3, "failureThreshold": failures}

    resources = settings.resources.over(template.defaults.resources)
    return {
        "name": PROXY_CONTAINER,
        "image": template.envoy_image,
        **_pull_policy(template),
        "restartPolicy": "Always",
        "command": ["envoy"],
        "args": [
            *("--config-path", _BOOTSTRAP),
            *("--concurrency", str(resources.workers)),
            *("--log-level", settings.log_level or template.defaults.log_level),
            *("--drain-strategy", "immediate"),
            *_DRAIN_TIME,
            *("--file-flush-interval-msec", "1000"),
            "--disable-hot-restart",
        ],
        "env": [
            _from_field("POD_NAMESPACE", "metadata.namespace"),
            {
                "name": "OTEL_RESOURCE_ATTRIBUTES",
                "value": f"service.name={service.replace('$', '$$')}.$(POD_NAMESPACE)",
            },
        ],
        "ports": [{"name": "http-envoy-prom", "containerPort": ports.PROXY_METRICS, "protocol": "TCP"}],
        # The kubelet starts the next container once this passes.
        "startupProbe": ready(period=1, failures=600),
        "readinessProbe": ready(period=5, failures=4),
        "lifecycle": {"preStop": {"exec": {"command": ["bash", "-c", _DRAIN]}}},
        "resources": resources.requirements,
        "securityContext": _security_context(template.defaults.user_id),
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "volumeMounts": [
            {"name": f"meshctl-{name}", "mountPath": folder, "readOnly": True} for name, folder in _FOLDERS.items()
        ],
    }


def volumes() -> list[Object]:
    token = {"audience": "meshctl", "expirationSeconds": 3600, "path": "token"}
    return [
        {"name": "meshctl-proxy", "emptyDir": {"medium": "Memory"}},
        {"name": "meshctl-roots", "configMap": {"name": "meshctl-ca-root"}},
        {"name": "meshctl-token", "projected": {"sources": [{"serviceAccountToken": token}]}},
    ]


def _pull_policy(template: Template) -> Object:
    return {"imagePullPolicy": policy} if (policy := template.defaults.image_pull_policy) else {}


def _from_field(name: str, path: str) -> Object:
    return {"name": name, "valueFrom": {"fieldRef": {"fieldPath": path}}}


def _security_context(user: int, *capabilities: str) -> Object:
    return {
        "runAsUser": user,
        "runAsGroup": user,
        "runAsNonRoot": user != 0,
        "allowPrivilegeEscalation": False,
        "readOnlyRootFilesystem": True,
        "capabilities": {"drop": ["ALL"], **({"add": list(capabilities)} if capabilities else {})},
        "seccompProfile": {"type": "RuntimeDefault"},
    }
