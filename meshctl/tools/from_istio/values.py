"""The rules for the values of Istio's charts that hold for the whole mesh. Its injector has a copy of them."""

from meshctl.install.chart import complete
from meshctl.tools.from_istio import istio_defaults
from meshctl.tools.from_istio.components import ControlPlane, Resources, cluster_domain
from meshctl.tools.from_istio.fields import Conversion, Field, Rule, Rules
from meshctl.tools.from_istio.gateways import set_log_level
from meshctl.tools.from_istio.objects import pull_secrets

# For each value, its default and the annotation that does the same.
_CAPTURE = {
    "includeIPRanges": ("*", "includeOutboundIPRanges"),
    "excludeIPRanges": ("", "excludeOutboundIPRanges"),
    "includeInboundPorts": ("*", "includeInboundPorts"),
    "excludeInboundPorts": ("", "excludeInboundPorts"),
    "includeOutboundPorts": ("", "includeOutboundPorts"),
    "excludeOutboundPorts": ("", "excludeOutboundPorts"),
    "excludeInterfaces": ("", "excludeInterfaces"),
}


class SharedValues:
    def __init__(self, conversion: Conversion) -> None:
        self.conversion = conversion
        self.control_plane = ControlPlane(conversion)
        self.proxy = Resources(conversion, istio_defaults.PROXY_RESOURCES)
        self._init = Resources(conversion, istio_defaults.PROXY_RESOURCES)

    def read(self, values: Field, rules: Rules, global_rules: Rules) -> None:
        conversion = self.conversion

        def annotation(name: str, default: str) -> Rule:
            def rule(field: Field) -> None:
                if field.as_text() != default:
                    conversion.set(("sidecar", "annotations", name), field.as_text(), field)

            return rule

        proxy: Rules = {
            **{
                name: annotation(f"traffic.sidecar.istio.io/{ours}", default)
                for name, (default, ours) in _CAPTURE.items()
            },
            "clusterDomain": cluster_domain(conversion),
            "logLevel": lambda field: set_log_level(conversion, ("sidecar",), field),
            # The injector's copy has Istio's defaults in it already.
            "resources": self.proxy.replace if conversion.is_rendered else self.proxy.merge,
        }
        shared: Rules = {
            "proxy": proxy,
            "proxy_init": {"resources": self._init.replace},
            "imagePullPolicy": conversion.copy_to("imagePullPolicy"),
            "imagePullSecrets": lambda field: pull_secrets(self.control_plane, field),
            "logging": {"level": self.control_plane.log_level},
            "nativeNftables": conversion.if_on(("iptables",), "nft"),
            "trustDomain": conversion.copy_to("meshConfig", "trustDomain", default="cluster.local"),
            **global_rules,
        }
        probes = {"rewriteAppHTTPProbe": annotation("sidecar.istio.io/rewriteAppHTTPProbers", "true")}
        conversion.read(values, {"global": shared, "sidecarInjectorWebhook": probes, **rules}, istio_defaults.VALUES)

    def finish(self) -> None:
        ours = complete({})["sidecar"]
        self.proxy.write(("sidecar", "resources"), ours["resources"])
        self._init.write(("sidecar", "initResources"), ours["initResources"])
