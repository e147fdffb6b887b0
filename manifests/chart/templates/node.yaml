{{- $values := dict }}
{{- include "meshctl.overlay" (dict "base" $values "over" .Values.providers.node) }}
{{- if $values.enabled }}
# It has no rights in the cluster. Its token only tells the control plane which pod is calling.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: meshctl-node
  namespace: {{ toJson .Release.Namespace }}
  labels: {app.kubernetes.io/part-of: meshctl}
automountServiceAccountToken: false
{{- include "meshctl.priorityQuota" (dict "name" "meshctl-node" "namespace" .Release.Namespace "values" $values) }}
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: meshctl-node
  namespace: {{ toJson .Release.Namespace }}
  labels: {app.kubernetes.io/name: meshctl-node, app.kubernetes.io/part-of: meshctl}
spec:
  # The new pod shares the old one's ports and rules until it is ready. That is why no container declares a port.
  updateStrategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels: {app.kubernetes.io/name: meshctl-node}
  template:
    {{- $selector := dict "app.kubernetes.io/name" "meshctl-node" "meshctl.io/proxy" "node" }}
    {{- $scrape := dict "prometheus.io/scrape" "true" "prometheus.io/port" "15090" "prometheus.io/path" "/stats/prometheus" }}
    metadata: {{- include "meshctl.podMetadata" (dict "values" $values "selector" $selector "annotations" $scrape) | nindent 6 }}
    spec:
      serviceAccountName: meshctl-node
      {{- include "meshctl.podSpec" (dict "root" $ "values" $values) | nindent 6 }}
      hostNetwork: true
      dnsPolicy: ClusterFirstWithHostNet
      securityContext: {{- include "meshctl.user" $values | nindent 8 }}
      initContainers:
        - name: meshctl-init
          image: {{ toJson $.Values.image }}
          imagePullPolicy: {{ toJson $.Values.imagePullPolicy }}
          args:
            - proxy
            - init
            - --node=$(NODE_NAME)
            - --workload=meshctl-node
            - --ip=$(POD_IPS)
            - --xds-address
            - meshctl.{{ $.Release.Namespace }}.svc:15012
            - --xds-ca=/var/run/meshctl/ca/root-cert.pem
            - --xds-token=/var/run/meshctl/token/token
            - --bootstrap=/var/run/meshctl/proxy/bootstrap.json
            # The kubelet copies this file to the pod's status, which is where `meshctl proxy-config` reads the token.
            - --admin-token-file=/dev/termination-log
            - --memory-limit=$(MEMORY_LIMIT)
            - --max-connections=$(MAX_CONNECTIONS)
          env:
            - {name: NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
            - {name: POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
            - {name: POD_NAMESPACE, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}
            - {name: POD_IPS, valueFrom: {fieldRef: {fieldPath: status.podIPs}}}
            - name: MEMORY_LIMIT
              valueFrom: {resourceFieldRef: {containerName: istio-proxy, resource: limits.memory}}
            - name: MAX_CONNECTIONS
              valueFrom: {fieldRef: {fieldPath: "metadata.annotations['meshctl.io/max-connections']"}}
          volumeMounts:
            - {name: meshctl-proxy, mountPath: /var/run/meshctl/proxy}
          resources:
            requests: {cpu: 100m, memory: 128Mi}
            limits: {memory: 256Mi}
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext: &unprivileged
            runAsNonRoot: true
            {{- include "meshctl.unprivileged" . | nindent 12 }}
      containers:
        - name: istio-proxy
          image: {{ toJson $.Values.envoyImage }}
          imagePullPolicy: {{ toJson $.Values.imagePullPolicy }}
          command: [envoy]
          args:
            - --config-path
            - /var/run/meshctl/proxy/bootstrap.json
            - --concurrency
            - "2"
            - --disable-hot-restart
            - --drain-strategy
            - immediate
            - --file-flush-interval-msec
            - "1000"
            - --log-level
            - warning
          env:
            {{- include "meshctl.podFields" . | nindent 12 }}
            - {name: OTEL_RESOURCE_ATTRIBUTES, value: service.name=meshctl-node}
          readinessProbe:
            httpGet: {path: /healthz/ready, port: 15021}
            periodSeconds: 2
            timeoutSeconds: 3
          volumeMounts:
            - {name: meshctl-proxy, mountPath: /var/run/meshctl/proxy}
            - {name: meshctl-ca-root, mountPath: /var/run/meshctl/ca, readOnly: true}
            - {name: meshctl-token, mountPath: /var/run/meshctl/token, readOnly: true}
          resources: {{- toYaml $values.resources | nindent 12 }}
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext: *unprivileged
        - name: rules
          image: {{ toJson $.Values.image }}
          imagePullPolicy: {{ toJson $.Values.imagePullPolicy }}
          args:
            - node
            - --socket
            - /var/run/meshctl/proxy/bootstrap.sock
            - --ready-file
            - /var/run/meshctl/proxy/ready
            - --iptables={{ .Values.iptables }}
          readinessProbe:
            exec: {command: [test, -e, /var/run/meshctl/proxy/ready]}
            periodSeconds: 3
            timeoutSeconds: 5
          volumeMounts:
            - {name: meshctl-proxy, mountPath: /var/run/meshctl/proxy}
            # The legacy backend replaces a whole table at once, so it must take turns with kube-proxy.
            - {name: xtables-lock, mountPath: /run/xtables.lock}
          resources:
            requests: {cpu: 20m, memory: 64Mi}
          terminationMessagePolicy: FallbackToLogsOnError
          # It keeps Envoy's group, which may use the socket.
          securityContext:
            runAsUser: 0
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL], add: [NET_ADMIN, NET_RAW]}
      volumes:
        - name: meshctl-proxy
          emptyDir: {medium: Memory, sizeLimit: 4Mi}
        - name: xtables-lock
          hostPath: {path: /run/xtables.lock, type: FileOrCreate}
        - name: meshctl-ca-root
          configMap: {name: meshctl-ca-root}
        - name: meshctl-token
          projected:
            sources:
              - serviceAccountToken: {audience: meshctl, path: token, expirationSeconds: 3600}
{{- end }}
