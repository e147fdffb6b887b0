"""The preStop hooks that let a pod go without failing a request."""

import shlex

from controlplane import ports
from controlplane.config.diagnostics import Code, FieldPath, Report
from controlplane.config.mesh.proxy_config import ANNOTATION
from controlplane.injection.containers import FOLDERS, ProxyPlan
from controlplane.injection.fields import InjectionError, Object, mapping, objects, whole_number, words
from controlplane.injection.settings import DRAIN_SECONDS

_DEFAULT_DRAIN_SECONDS = 5
_WAIT_FOR_CLIENTS_SECONDS = 20
_ADMIN = f"/dev/tcp/127.0.0.1/{ports.PROXY_ADMIN}"
# The image has no HTTP client but bash. Outbound listeners stay as they are, for the application's last calls.
_DRAIN_INBOUND = (
    f"exec 3<>{_ADMIN} && "
    "printf 'POST /drain_listeners?graceful&inboundonly&skip_exit HTTP/1.1\\r\\n"
    "host: localhost\\r\\ncontent-length: 0\\r\\n\\r\\n' >&3 && read -r -t 5 <&3"
)
_DRAIN_GATEWAY = f"{FOLDERS['proxy']}/drain.sh"  # `meshctl proxy init --gateway` writes it.


def grace_period(spec: Object) -> int:
    return max(whole_number(spec, "terminationGracePeriodSeconds", 30), 0)


def _drain_seconds(plan: ProxyPlan, grace: int) -> int:
    seconds = plan.settings.drain_seconds
    if seconds is None:
        return min(_DEFAULT_DRAIN_SECONDS, grace // 2)
    if seconds > grace:
        raise InjectionError(f"annotation {DRAIN_SECONDS}: {seconds} is more than the pod's grace period of {grace} s")
    return seconds


def delay_shutdown(spec: Object, plan: ProxyPlan) -> None:
    """The kubelet signals the application at the moment that other proxies start to learn that the pod is going."""
    if not (seconds := _drain_seconds(plan, grace_period(spec))):
        return
    for container in objects(spec, "containers"):
        lifecycle = mapping(container, "lifecycle")
        if not lifecycle.get("preStop"):
            container["lifecycle"] = lifecycle | {"preStop": {"sleep": {"seconds": seconds}}}


def proxy_pre_stop(spec: Object, plan: ProxyPlan, own: Object, path: FieldPath, report: Report) -> Object:
    """The proxy's hook, joined with the pod's `own`. Stock Envoy exits at once on SIGTERM, so only a hook drains it."""
    command, sleep = words(mapping(own, "exec"), "command"), whole_number(mapping(own, "sleep"), "seconds", 0)
    if own.keys() - {"exec", "sleep"}:
        message = "the proxy's preStop hook drains it, and cannot be joined with one of this kind; it is ignored"
        report.add(Code.UNSUPPORTED_FIELD, path, message, "write it as exec or sleep")
    if plan.is_gateway:
        drain = ["bash", _DRAIN_GATEWAY, *map(str, _gateway_seconds(spec, plan, sleep, report))]
        if not command:
            return {"exec": {"command": drain}}
        script = f'"$@"; exec {shlex.join(drain)}'
    elif command:
        script = f'{_DRAIN_INBOUND}; exec "$@"'
    else:
        script = f"{_DRAIN_INBOUND}; read -r -t {sleep} <>{_ADMIN}; exit 0" if sleep > 0 else _DRAIN_INBOUND
    return {"exec": {"command": ["bash", "-c", script, *(["preStop", *command] if command else [])]}}


def _gateway_seconds(spec: Object, plan: ProxyPlan, sleep: int, report: Report) -> tuple[int, int]:
    """How long a gateway serves at least, and at most."""
    grace, least = grace_period(spec), plan.config.termination_drain_seconds
    if least is None or plan.settings.drain_seconds is not None:
        least = _drain_seconds(plan, grace)
    elif least > grace:
        message = (
            f"terminationDrainDuration is {least} s, but the gateway is killed after its grace period of {grace} s"
        )
        path = ("spec", "terminationGracePeriodSeconds")
        report.add(Code.CONFLICT, path, message, f"make the grace period longer, or set a shorter time in {ANNOTATION}")
    least = min(least + max(sleep, 0), grace)
    return least, max(least, min(least + _WAIT_FOR_CLIENTS_SECONDS, grace - 5))
