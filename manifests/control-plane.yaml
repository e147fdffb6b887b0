# Generated from the chart's default values by `make generate`.
apiVersion: v1
kind: Service
metadata:
  name: meshctl
  namespace: "istio-system"
  labels: {app.kubernetes.io/name: meshctl, app.kubernetes.io/part-of: meshctl}
spec:
  selector: {app.kubernetes.io/name: meshctl}
  ports:
    - {name: tls-xds, port: 15012, targetPort: 15012}
    - {name: https-webhooks, port: 443, targetPort: 15017}
    - {name: http-monitoring, port: 15014, targetPort: 15014}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: meshctl
  namespace: "istio-system"
  labels: {app.kubernetes.io/name: meshctl, app.kubernetes.io/part-of: meshctl}
spec:
  replicas: 2
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels: {app.kubernetes.io/name: meshctl}
  template:
    metadata:
      annotations:
        prometheus.io/port: '15014'
        prometheus.io/scrape: 'true'
      labels:
        app.kubernetes.io/name: meshctl
        app.kubernetes.io/part-of: meshctl
        sidecar.istio.io/inject: 'false'
    spec:
      serviceAccountName: meshctl
      enableServiceLinks: false
      topologySpreadConstraints:
      - labelSelector:
          matchLabels:
            app.kubernetes.io/name: meshctl
        maxSkew: 1
        topologyKey: kubernetes.io/hostname
        whenUnsatisfiable: ScheduleAnyway
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      # The server injects the images of its own pod, so whatever changes these two changes the sidecars' too.
      initContainers:
        - name: envoy
          image: "envoyproxy/envoy:v1.40.2"
          imagePullPolicy: "IfNotPresent"
          command: [envoy, --version]
          resources:
            requests: {cpu: 10m, memory: 64Mi}
            limits: {cpu: "1", memory: 128Mi}
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
      containers:
        - name: meshctl
          image: "meshctl:0.2.0"
          imagePullPolicy: "IfNotPresent"
          args:
            - serve
            - --xds-tls
            - 0.0.0.0:15012
            - --webhooks
            - 0.0.0.0:15017
            - --deploy-gateways
            - --log-level=info
            - "--certificate-lifetime=24h"
            - "--injection={\"annotations\":{},\"imagePullPolicy\":\"IfNotPresent\",\"initResources\":{\"limits\":{\"cpu\":\"1\",\"memory\":\"256Mi\"},\"requests\":{\"cpu\":\"10m\",\"memory\":\"64Mi\"}},\"iptables\":\"auto\",\"logLevel\":\"warning\",\"nodeCapture\":false,\"resources\":{\"limits\":{\"cpu\":\"2\",\"memory\":\"1Gi\"},\"requests\":{\"cpu\":\"100m\",\"memory\":\"128Mi\"}},\"userId\":1337}"
          env:
            - name: POD_NAME
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
            - name: POD_NAMESPACE
              valueFrom: {fieldRef: {fieldPath: metadata.namespace}}
          ports:
            - {name: tls-xds, containerPort: 15012}
            - {name: https-webhooks, containerPort: 15017}
            - {name: http-monitoring, containerPort: 15014}
          startupProbe:
            httpGet: {path: /healthz, port: 15014}
            periodSeconds: 1
            timeoutSeconds: 5
            failureThreshold: 120
          readinessProbe:
            httpGet: {path: /ready, port: 15014}
            periodSeconds: 2
            timeoutSeconds: 5
          # It passes during a long compile, and fails once the event loop has been busy for 5 minutes.
          livenessProbe:
            httpGet: {path: /healthz, port: 15014}
            periodSeconds: 10
            timeoutSeconds: 10
            failureThreshold: 6
          lifecycle:
            # Go on answering until API servers have heard that this pod is leaving the Service.
            preStop: {sleep: {seconds: 5}}
          resources:
            limits:
              memory: 2Gi
            requests:
              cpu: 100m
              memory: 256Mi
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: "meshctl"
  namespace: "istio-system"
  labels: {app.kubernetes.io/part-of: meshctl}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {app.kubernetes.io/name: "meshctl"}
