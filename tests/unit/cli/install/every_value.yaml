# Far from the defaults, with text that YAML, Go's templates or the kubelet could take for something else.
image: registry.example.com:5000/team/meshctl@sha256:0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef
envoyImage: registry.example.com/envoy:1
imagePullPolicy: Always
imagePullSecrets: [{name: registry}, {name: "123"}]
iptables: legacy
deployGateways: false
meshConfig:
  accessLogFile: /dev/stdout
  accessLogFormat: "{{ .Values }} <%RESPONSE_CODE%> & é: #\n"
  outboundTrafficPolicy: {mode: REGISTRY_ONLY}
controlPlane:
  autoscaling: {enabled: true, maxReplicas: 9, targetCPUUtilizationPercentage: null, targetMemoryUtilizationPercentage: 70}
  podDisruptionBudget: {minAvailable: 50%}
  resources: {requests: {cpu: 0.5, ephemeral-storage: null}, limits: null}
  webhookPort: 10250
  logLevel: debug
  certificateLifetime: 1h30m
  userId: null
  podLabels: {team: "0123", "on": "no"}
  podAnnotations:
    prometheus.io/scrape: "false"
    example.com/text: "one: two\n---\nkind: Secret\n  # three\t'\"\\ ☃ 1e3"
    example.com/number: "1e3"
    example.com/time: "12:30:45"
  nodeSelector: {pool: system, zone: null}
  tolerations: [{key: dedicated, operator: Exists, effect: NoExecute, tolerationSeconds: 86400000}]
  affinity:
    nodeAffinity:
      preferredDuringSchedulingIgnoredDuringExecution:
        - {weight: 1, preference: {matchExpressions: [{key: zone, operator: In, values: ["1"]}]}}
  topologySpreadConstraints: []
  priorityClassName: mesh
sidecar:
  resources: {requests: {cpu: 0.25}, limits: {cpu: null}}
  logLevel: "off"
  userId: 1000650000
  annotations:
    traffic.sidecar.istio.io/excludeOutboundIPRanges: 10.9.0.0/16
    proxy.istio.io/config: "{proxyStatsMatcher: {inclusionRegexps: ['^a<b>&$(c)$']}}"
capture: {enabled: true, netnsDir: /var/run/docker/netns, tolerations: null}
gatewayDefaults:
  podDisruptionBudget: {enabled: true}
  service: {annotations: {example.com/shared: "true"}}
  nodeSelector: {pool: edge}
gateways:
  istio-ingressgateway: {replicas: 0, nodeSelector: null, userId: 1000650000, service: {type: LoadBalancer}}
  istio-egressgateway:
    service: {type: ClusterIP, statusPort: false, annotations: {example.com/shared: null}}
    resources: {limits: {memory: null}}
  retired: {enabled: false}
  shop:
    namespace: shop
    autoscaling: {enabled: true, minReplicas: 2}
    podLabels: {istio: front}
    concurrency: 16.0
    volumes: [{name: certs, secret: {secretName: certs, defaultMode: 288}}]
    volumeMounts: [{name: certs, mountPath: /etc/certs}]
    service:
      type: NodePort
      labels: {team: shop, istio: shop-front}
      externalTrafficPolicy: Local
      externalIPs: [192.0.2.7]
      ports:
        - {name: tls-for-the-database, port: 5432, nodePort: 31432}
        - {name: health, port: 15021, nodePort: 31021}
        - {name: http, port: 80, targetPort: 8080}
        - {name: http-too, port: 81, targetPort: 8080}
providers:
  node: {enabled: true, userId: 2000, resources: {limits: {cpu: null}}, priorityClassName: ""}
  haproxy: {enabled: true, nodeSelector: {zone: null}, settings: {addresses: [192.0.2.16/28]}}
  ovn: {settings: {owner: mesh, northbound: ["tcp:192.0.2.1:6641"], switches: ["no"]}}
