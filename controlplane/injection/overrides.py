"""A pod's own container named `istio-proxy`, whose fields take the place of those that injection would give it."""

import re
from typing import Any, NamedTuple

from controlplane.config.diagnostics import Code, FieldPath, Report
from controlplane.config.istio.proxy_config import environment
from controlplane.config.kubernetes.pod import AUTO_IMAGE
from controlplane.injection.containers import FOLDERS, INIT_CONTAINER, PROXY_CONTAINER
from controlplane.injection.fields import InjectionError, Object, mapping, objects, text, whole_number, words
from controlplane.injection.resources import Resources

_ISTIOS_IMAGE = re.compile(r"(.*/)?([^/]*proxyv2[^/]*|[^/]*istio[^/:@]*([:@].*)?|istio/proxy[^/]*)")
_NOT_IN_ENVOYS_IMAGE = re.compile(r"(?<![-\w.])(pilot-agent|curl|wget|netstat)(?![-\w.])")
_PROBES = ("startupProbe", "readinessProbe", "livenessProbe")
_HANDLERS = ("exec", "httpGet", "tcpSocket", "grpc")
_ISTIOS_INIT_CONTAINERS = ("istio-init", "istio-validation")
_MERGE_KEYS = {"env": "name", "ports": "containerPort", "volumeMounts": "mountPath"}


class Override(NamedTuple):
    """`fields` is empty if the pod has no such container."""

    fields: Object
    path: FieldPath = ("spec", "containers")

    @property
    def image(self) -> str:
        """Empty if it is left to injection."""
        image = text(self.fields, "image")
        return "" if image == AUTO_IMAGE else image

    @property
    def is_whole_proxy(self) -> bool:
        """Whether it runs as it is written, as one does that Istio has injected."""
        return bool(self.image and (self.fields.get("command") or self.fields.get("args")))

    @property
    def resources(self) -> Resources:
        written = mapping(self.fields, "resources")
        source = f"container {PROXY_CONTAINER}: resources"
        # Charts write null for no limit, and the API server reads it as zero.
        requests, limits = (
            {name: 0 if amount is None else amount for name, amount in mapping(written, key).items()}
            for key in ("requests", "limits")
        )
        return Resources.read(source, requests, limits)

    @property
    def pre_stop(self) -> Object:
        return _without_nulls(mapping(mapping(self.fields, "lifecycle"), "preStop"))

    def owner(self, field: str) -> int | None:
        context = mapping(self.fields, "securityContext")
        if context.get(field) is None:
            return None
        if not 0 <= (number := whole_number(context, field, 0)) < 2**31:
            raise InjectionError(f"container {PROXY_CONTAINER}: {field} must be from 0 to {2**31 - 1}")
        return number


def _without_nulls(fields: Object) -> Object:
    return {name: value for name, value in fields.items() if value is not None}


def find_override(spec: Object) -> Override:
    found = [
        Override(container, ("spec", key, position))
        for key in ("containers", "initContainers")
        for position, container in enumerate(objects(spec, key))
        if text(container, "name") == PROXY_CONTAINER
    ]
    if len(found) > 1:
        raise InjectionError(f"the pod has two containers named {PROXY_CONTAINER}: keep one")
    return found[0] if found else Override({})


def istios_init_overrides(spec: Object, report: Report) -> set[str]:
    """The names of the init containers that only shape Istio's own. They cannot run as they are written."""
    names = set()
    for position, container in enumerate(objects(spec, "initContainers")):
        name, image = text(container, "name"), Override(container).image
        if name in _ISTIOS_INIT_CONTAINERS and (not image or _ISTIOS_IMAGE.fullmatch(image)):
            message = f"{name} is Istio's init container, which meshctl does not use; it is left out"
            hint = f"remove it; the value sidecar.initResources gives the resources of {INIT_CONTAINER}"
            report.add(Code.UNSUPPORTED_FIELD, ("spec", "initContainers", position), message, hint)
            names.add(name)
    return names


def usable(override: Override, namespace_ids: range | None, report: Report) -> Override:
    """Without what only Istio's proxy can do, and what Kubernetes has filled in before the webhook."""
    fields, path = _without_nulls(override.fields), override.path
    if _ISTIOS_IMAGE.fullmatch(override.image):
        message = "this is Istio's proxy and not stock Envoy; the installation's Envoy image is used"
        report.add(Code.UNSUPPORTED_FIELD, (*path, "image"), message, f"write image: {AUTO_IMAGE}")
        fields["image"] = AUTO_IMAGE
    has_own_image = bool(Override(fields).image)
    if not has_own_image:
        fields.pop("image", None)
        # The default of an image with no tag. It would keep a node from using an image that it has been given.
        if fields.get("imagePullPolicy") == "Always":
            del fields["imagePullPolicy"]
    if fields.get("terminationMessagePolicy") == "File":
        del fields["terminationMessagePolicy"]
    if namespace_ids and override.owner("runAsUser") == namespace_ids.start:
        # OpenShift gives it to every container, the application's too.
        fields["securityContext"] = {name: v for name, v in fields["securityContext"].items() if name != "runAsUser"}
    for name in ("command", "args"):
        if fields.pop(name, None):
            hint = "remove it; set the log level with sidecar.istio.io/logLevel, and workers with proxy.istio.io/config"
            report.add(Code.UNSUPPORTED_FIELD, (*path, name), "meshctl starts Envoy itself; this is ignored", hint)
    fields.pop("restartPolicy", None)
    fields["env"] = [
        variable
        for position, variable in enumerate(objects(fields, "env"))
        if _is_for_envoy(variable, (*path, "env", position), report)
    ]

    def runs(handler: Object, *where: str) -> bool:
        return _can_run(words(mapping(handler, "exec"), "command"), has_own_image, (*path, *where), report)

    lifecycle = mapping(fields, "lifecycle")
    missing = [hook for hook in ("postStart", "preStop") if not runs(mapping(lifecycle, hook), "lifecycle", hook)]
    fields["lifecycle"] = {name: value for name, value in lifecycle.items() if name not in missing}
    missing = [probe for probe in _PROBES if not runs(mapping(fields, probe), probe)]
    return Override({name: value for name, value in fields.items() if name not in missing}, path)


def _is_for_envoy(variable: Object, path: FieldPath, report: Report) -> bool:
    name, own = text(variable, "name"), Report(report.subject)
    kept = environment({name: text(variable, "value")}, (), own)
    for found in own.diagnostics:
        report.add(found.code, path, f"{name:.253}: {found.message}", found.hint)
    return bool(kept)


def _can_run(command: list[str], has_own_image: bool, path: FieldPath, report: Report) -> bool:
    """A hook or a probe that fails has the container killed."""
    if command[1:2] == ["wait"] and command[0].rpartition("/")[2] == "pilot-agent":
        return False  # The application always waits for the proxy.
    programs = set(_NOT_IN_ENVOYS_IMAGE.findall(" ".join(command)))
    if missing := programs & {"pilot-agent"} if has_own_image else programs:
        hint = "remove it; meshctl's own hook drains the proxy, and its own probe says when it is ready"
        report.add(Code.UNSUPPORTED_FIELD, path, f"Envoy's image has no {min(missing)}; this is ignored", hint)
    return not missing


def overridden(container: Object, fields: Object) -> Object:
    """Merges as Kubernetes would. The container's `resources` and `preStop` already have the override in them."""
    # A variable can name only earlier ones, so a value that the pod replaces moves to where the pod has it.
    replaced = {text(variable, "name") for variable in objects(fields, "env")}
    container = container | {
        "env": [each for each in container["env"] if "valueFrom" in each or each["name"] not in replaced]
    }
    merged = container | fields
    for name, key in _MERGE_KEYS.items():
        merged[name] = _merged_by(key, container[name], objects(fields, name))
    for mount in objects(fields, "volumeMounts"):
        folder = text(mount, "mountPath").rstrip("/")
        if any(f"{folder}/".startswith(f"{ours}/") for ours in FOLDERS.values()):
            raise InjectionError(f"the proxy keeps its own files in {folder:.200}: mount the volume somewhere else")
    for name in _PROBES:
        if own := mapping(fields, name):
            has_handler = any(own.get(handler) for handler in _HANDLERS)
            ours = container.get(name, {"httpGet": container["readinessProbe"]["httpGet"]})
            merged[name] = {key: value for key, value in ours.items() if not (has_handler and key in _HANDLERS)} | own
    claims = {key: value for key, value in mapping(fields, "resources").items() if key not in ("requests", "limits")}
    merged["resources"] = container["resources"] | claims
    merged["lifecycle"] = mapping(fields, "lifecycle") | container["lifecycle"]
    merged["securityContext"] = _security_context(container["securityContext"], mapping(fields, "securityContext"))
    return merged


def _merged_by(key: str, ours: list[Object], own: list[Object]) -> list[Object]:
    def identity(item: Object) -> tuple[str, Any]:
        return str(item.get(key)), str(item.get("protocol") or "TCP")

    return list({identity(item): item for item in (*ours, *own)}.values())


def _security_context(ours: Object, own: Object) -> Object:
    own = _without_nulls(own)
    # Kubernetes refuses a container that contradicts itself in these ways.
    implied = {"runAsNonRoot": own.get("runAsUser") != 0, "allowPrivilegeEscalation": bool(own.get("privileged"))}
    return ours | implied | own | {"capabilities": ours["capabilities"] | _without_nulls(mapping(own, "capabilities"))}
