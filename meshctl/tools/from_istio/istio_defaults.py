"""What Istio and Kubernetes fill in when nobody chooses. A tuple has the choices of several versions."""

import re

Defaults = dict[str, object]

_HUBS = (
    "docker.io/istio",
    *(f"gcr.io/istio-{channel}" for channel in ("release", "testing")),
    *(f"registry.istio.io/{channel}" for channel in ("release", "testing")),
)
_ROLLING: Defaults = {"rollingMaxSurge": "100%", "rollingMaxUnavailable": "25%"}


def _off(names: str) -> Defaults:
    return dict.fromkeys(names.split(), False)


SPEC: Defaults = {"hub": _HUBS, "namespace": "istio-system", "revision": "default"}
MESH: Defaults = {
    "enablePrometheusMerge": True,
    "enableAutoMtls": True,
    "enableEnvoyAccessLogService": False,
    "connectTimeout": "10s",
    "dnsRefreshRate": "60s",
    "protocolDetectionTimeout": "0s",
    "ingressClass": "istio",
    "ingressControllerMode": "STRICT",
    "ingressService": "istio-ingressgateway",
    "proxyListenPort": 15001,
    "trustDomain": "cluster.local",
    "localityLbSetting": {"enabled": True},
    "inboundTrafficPolicy": {"mode": "PASSTHROUGH"},
    "defaultProviders": {"metrics": ["prometheus"]},
    "defaultConfig": {"tracing": {"zipkin": {"address": "zipkin.istio-system:9411"}}},
}
VALUES: Defaults = {
    "revision": "default",
    "defaultRevision": "default",
    "base": {"enableIstioConfigCRDs": True, "enableCRDTemplates": (True, False), "validateGateway": True},
    "istiodRemote": {"enabled": False, "injectionPath": "/inject"},
    "istio_cni": _off("enabled") | {"chained": True, "provider": "default"},
    "telemetry": {
        "enabled": True,
        "v2": {"enabled": True, "prometheus": {"enabled": True}, "stackdriver": _off("enabled")},
    },
    "sidecarInjectorWebhook": _off("enableNamespacesByDefault") | {"reinvocationPolicy": "Never"},
    "global": {
        **_off("configCluster externalIstiod mountMtlsCerts omitSidecarInjectorConfigMap operatorManageWebhooks"),
        **_off("oneNamespace useMCP"),
        "hub": _HUBS,
        "autoscalingv2API": True,
        "configValidation": True,
        "defaultResources": {"requests": {"cpu": "10m"}},
        "istiod": _off("enableAnalysis"),
        "jwtPolicy": "third-party-jwt",
        "logAsJson": False,
        "multiCluster": _off("enabled"),
        "networkPolicy": _off("enabled"),
        "pilotCertProvider": "istiod",
        "resourceScope": "all",
        "sds": {"token": {"aud": "istio-ca"}},
        "sts": {"servicePort": 0},
        "waypoint": {
            "resources": {"requests": {"cpu": "100m", "memory": "128Mi"}, "limits": {"cpu": "2", "memory": "1Gi"}}
        },
        "proxy_init": _off("forceApplyIptables") | {"image": "proxyv2"},
        "proxy": {
            **_off("privileged enableCoreDump"),
            "autoInject": "enabled",
            "componentLogLevel": "misc:error",
            "holdApplicationUntilProxyStarts": (True, False),
            "image": "proxyv2",
            "readinessFailureThreshold": (4, 30),
            "readinessInitialDelaySeconds": (0, 1),
            "readinessPeriodSeconds": (15, 2),
            "startupProbe": {"enabled": True, "failureThreshold": 600},
            "statusPort": 15020,
            "tracer": ("none", "zipkin"),
        },
    },
}
PILOT_VALUES: Defaults = _ROLLING | {"configMap": True, "image": "pilot", "keepaliveMaxServerConnectionAge": "30m"}
GATEWAY_VALUES: Defaults = _ROLLING | _off("customService runAsRoot") | {"injectionTemplate": "gateway"}
CNI_VALUES: Defaults = {"chained": True, "excludeNamespaces": (["kube-system"], ["istio-system", "kube-system"])}

PROXY_RESOURCES = {"requests": {"cpu": "100m", "memory": "128Mi"}, "limits": {"cpu": "2", "memory": "1Gi"}}
PILOT_RESOURCES = {"requests": {"cpu": "500m", "memory": "2Gi"}}
CNI_RESOURCES = {"requests": {"cpu": "100m", "memory": "100Mi"}}
AUTOSCALING = {"enabled": True, "minReplicas": 1, "maxReplicas": 5, "targetCPUUtilizationPercentage": 80}
TOLERATIONS = (
    {"key": "cni.istio.io/not-ready", "operator": "Exists"},
    {"key": "CriticalAddonsOnly", "operator": "Exists"},
    *({"effect": effect, "operator": "Exists"} for effect in ("NoSchedule", "NoExecute")),
)

WORKLOAD: Defaults = {
    "progressDeadlineSeconds": 600,
    "revisionHistoryLimit": 10,
    "strategy": {"type": "RollingUpdate", "rollingUpdate": {"maxSurge": ("25%", "100%"), "maxUnavailable": "25%"}},
    "updateStrategy": {"type": "RollingUpdate", "rollingUpdate": {"maxSurge": 0, "maxUnavailable": 1}},
}
POD: Defaults = {
    "dnsPolicy": "ClusterFirst",
    "restartPolicy": "Always",
    "schedulerName": "default-scheduler",
    "terminationGracePeriodSeconds": (30, 5),
    "securityContext": {
        **dict.fromkeys(("runAsUser", "runAsGroup", "fsGroup"), 1337),
        "runAsNonRoot": True,
        "seccompProfile": {"type": "RuntimeDefault"},
        "sysctls": [{"name": "net.ipv4.ip_unprivileged_port_start", "value": "0"}],
    },
}
CONTAINER: Defaults = {
    "terminationMessagePath": "/dev/termination-log",
    "terminationMessagePolicy": ("File", "FallbackToLogsOnError"),
    "securityContext": {
        **_off("allowPrivilegeEscalation privileged"),
        **dict.fromkeys(("runAsUser", "runAsGroup"), 1337),
        **dict.fromkeys(("readOnlyRootFilesystem", "runAsNonRoot"), True),
        "capabilities": {"drop": ["ALL"]},
        "seccompProfile": {"type": "RuntimeDefault"},
    },
    "readinessProbe": {
        "httpGet": {"path": ("/ready", "/healthz/ready"), "port": (8080, 15021), "scheme": "HTTP"},
        "initialDelaySeconds": 1,
        "periodSeconds": (2, 3),
        "timeoutSeconds": (1, 5),
        "successThreshold": 1,
        "failureThreshold": (3, 30),
    },
}
SERVICE: Defaults = {
    "allocateLoadBalancerNodePorts": True,
    "internalTrafficPolicy": "Cluster",
    "sessionAffinity": "None",
    "ipFamilies": (["IPv4"], ["IPv6"]),
}
# The variables that a chart always writes with a value of its own making, and then those that have a default.
OWN_VARIABLES = re.compile(
    "CA_ADDR|CA_TRUSTED_NODE_ACCOUNTS|GO(MAXPROCS|MEMLIMIT)|(HOST|INSTANCE)_IP|ISTIOD_ADDR|ISTIO_CPU_LIMIT|KUBECONFIG"
    "|ISTIO_META_(CLUSTER_ID|MESH_ID|NODE_NAME|OWNER|UNPRIVILEGED_POD|WORKLOAD_NAME)|(NODE|POD)_NAME|POD_NAMESPACE"
    "|PLATFORM|REVISION|SERVICE_ACCOUNT|TRUST_DOMAIN|CLUSTER_ID"
)
VARIABLES: Defaults = {
    "PILOT_CERT_PROVIDER": "istiod",
    "PILOT_ENABLE_ANALYSIS": "false",
    "JWT_POLICY": "third-party-jwt",
}
FLAGS: Defaults = {
    "monitoringAddr": ":15014",
    "keepaliveMaxServerConnectionAge": "30m",
    "proxyComponentLogLevel": "misc:error",
}
OWN_VOLUMES = re.compile(
    "(workload|credential)-socket|(workload|local)-certs|(extra)?cacerts|config-volume|podinfo|istiod-ca-cert"
    "|istio-(envoy|data|token|kubeconfig|csr-dns-cert|csr-ca-configmap)"
)
# The Secrets that a gateway of istioctl's mounts if they exist.
OPTIONAL_VOLUMES = re.compile("(in|e)gressgateway(-ca)?-certs")
# The labels and annotations of Istio's charts, and of the tools that apply them.
OWN_METADATA = re.compile(
    r"release|chart|heritage|istio\.io/(rev|dataplane-mode)|sidecar\.istio\.io/inject|ambient\.istio\.io/redirection"
    r"|service\.istio\.io/canonical-.*|cloud\.google\.com/neg-status|metallb.*/ip-allocated-from-pool"
    r"|(.*\.)?(operator\.istio\.io|helm\.sh|argoproj\.io|fluxcd\.io|(deployment|kubectl)\.kubernetes\.io)/.*"
    r"|app\.kubernetes\.io/(name|instance|managed-by|part-of|version)"
    r"|deprecated\.daemonset\.template\.generation|container\.apparmor\.security\.beta\.kubernetes\.io/install-cni"
)
ANNOTATIONS = {
    "prometheus.io/scrape": ("true",),
    "prometheus.io/port": ("15014", "15020"),
    "prometheus.io/path": ("/metrics", "/stats/prometheus"),
    "inject.istio.io/templates": ("gateway",),
}
