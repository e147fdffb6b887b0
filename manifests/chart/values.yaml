# The values of the chart and of `meshctl install`. docs/reference/values.md explains each.

image: meshctl:0.2.0
envoyImage: envoyproxy/envoy:v1.40.2
imagePullPolicy: IfNotPresent
# Such as [{name: registry}]. Injected pods name them too, so each meshed namespace needs the Secrets.
imagePullSecrets: []

# The CRDs of Istio's kinds. Turn it off where Istio has installed them. That of RateLimit is always installed.
crds: true
# Inject and validate only in the namespaces labelled meshctl.io/injection=enabled.
besideIstio: false
# auto, nft or legacy.
iptables: auto

# The mesh's settings, with the field names of Istio's MeshConfig.
meshConfig: {}
jwksRoots: ""

controlPlane:
  replicas: 2
  autoscaling: {enabled: false, minReplicas: 2, maxReplicas: 5, targetCPUUtilizationPercentage: 80}
  podDisruptionBudget: {enabled: true}
  resources:
    requests: {cpu: 100m, memory: 256Mi}
    limits: {memory: 2Gi}
  webhookPort: 15017
  logLevel: info
  certificateLifetime: 24h
  # null leaves the choice to the platform, as OpenShift wants.
  userId: 65532
  podLabels: {}
  podAnnotations: {}
  nodeSelector: {}
  tolerations: []
  affinity: {}
  topologySpreadConstraints:
    - topologyKey: kubernetes.io/hostname
      maxSkew: 1
      whenUnsatisfiable: ScheduleAnyway
      labelSelector:
        matchLabels: {app.kubernetes.io/name: meshctl}
  priorityClassName: ""

# The defaults of injected proxies. A pod's own annotations win.
sidecar:
  resources:
    requests: {cpu: 100m, memory: 128Mi}
    limits: {cpu: "2", memory: 1Gi}
  initResources:
    requests: {cpu: 10m, memory: 64Mi}
    limits: {cpu: "1", memory: 256Mi}
  logLevel: warning
  userId: 1337
  # Defaults for the other annotations of injection, such as traffic.sidecar.istio.io/excludeOutboundIPRanges.
  annotations: {}

# An agent on each node sets up pods' capture rules, so that injected pods meet the Pod Security level `restricted`.
capture:
  enabled: false
  # Where the container runtime keeps pods' network namespaces. With Docker, /var/run/docker/netns.
  netnsDir: /var/run/netns
  resources:
    requests: {cpu: 20m, memory: 96Mi}
  podLabels: {}
  podAnnotations: {}
  nodeSelector: {kubernetes.io/os: linux}
  tolerations: [{operator: Exists}]
  affinity: {}
  priorityClassName: system-node-critical

# Gateways by name. Each takes the values of gatewayDefaults, and may set any of them.
gateways:
  istio-ingressgateway: {enabled: true}

gatewayDefaults:
  enabled: true
  # The control plane's, if empty.
  namespace: ""
  # With no `replicas`, an upgrade keeps the number that the Deployment has.
  autoscaling: {enabled: false, minReplicas: 1, maxReplicas: 5, targetCPUUtilizationPercentage: 80}
  podDisruptionBudget: {enabled: false}
  service:
    # If empty, LoadBalancer, or ClusterIP beside Istio.
    type: ""
    annotations: {}
    # Whether the health port 15021 comes before the others.
    statusPort: true
    ports:
      - {name: http, port: 80, targetPort: 8080}
      - {name: https, port: 443, targetPort: 8443}
  resources:
    requests: {cpu: 100m, memory: 128Mi}
    limits: {memory: 1Gi}
  concurrency: 2
  logLevel: warning
  userId: 1337
  volumes: []
  volumeMounts: []
  podLabels: {}
  podAnnotations: {}
  nodeSelector: {}
  tolerations: []
  affinity: {}
  topologySpreadConstraints: []
  priorityClassName: ""

# Give each Gateway of the Gateway API its own proxies. For that the control plane may write Deployments in every namespace.
deployGateways: true

# The load balancer providers.
providers:
  node:
    enabled: false
    resources:
      requests: {cpu: 100m, memory: 128Mi}
      limits: {memory: 1Gi}
    userId: 1337
    podLabels: {}
    podAnnotations: {}
    nodeSelector: {kubernetes.io/os: linux}
    # Like kube-proxy, it must be wherever a pod can be.
    tolerations: [{operator: Exists}]
    affinity: {}
    priorityClassName: system-node-critical
  haproxy:
    enabled: false
    settings: {}
    # Replacing an agent resets its node's connections. With RollingUpdate, every upgrade does that.
    updateStrategy: OnDelete
    resources:
      requests: {cpu: 100m, memory: 128Mi}
    podLabels: {}
    podAnnotations: {}
    nodeSelector: {kubernetes.io/os: linux}
    tolerations: []
    affinity: {}
    priorityClassName: system-node-critical
  ovn:
    settings: {}

# Objects for the Prometheus Operator.
monitoring:
  podMonitors: false
  # With the alerts of files/alerts.yaml.
  prometheusRule: false
  # Those by which your Prometheus selects them, such as {release: kube-prometheus-stack}.
  labels: {}
