# Generated from the chart's default values by `make generate`.
# It has no rights in the cluster. Its token only tells the control plane which pod is calling.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: meshctl-node
  namespace: "istio-system"
  labels: {app.kubernetes.io/part-of: meshctl}
automountServiceAccountToken: false
---
apiVersion: v1
kind: ResourceQuota
metadata:
  name: meshctl-node
  namespace: "istio-system"
  labels: {app.kubernetes.io/part-of: meshctl}
spec:
  hard: {pods: 1G}
  scopeSelector:
    matchExpressions:
      - {scopeName: PriorityClass, operator: In, values: ["system-node-critical"]}
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: meshctl-node
  namespace: "istio-system"
  labels: {app.kubernetes.io/name: meshctl-node, app.kubernetes.io/part-of: meshctl}
spec:
  # The new pod shares the old one's ports and rules until it is ready. That is why no container declares a port.
  updateStrategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels: {app.kubernetes.io/name: meshctl-node}
  template:
    metadata:
      annotations:
        prometheus.io/path: /stats/prometheus
        prometheus.io/port: '15090'
        prometheus.io/scrape: 'true'
      labels:
        app.kubernetes.io/name: meshctl-node
        app.kubernetes.io/part-of: meshctl
        meshctl.io/proxy: node
        sidecar.istio.io/inject: 'false'
    spec:
      serviceAccountName: meshctl-node
      enableServiceLinks: false
      nodeSelector:
        kubernetes.io/os: linux
      priorityClassName: system-node-critical
      tolerations:
      - operator: Exists
      hostNetwork: true
      dnsPolicy: ClusterFirstWithHostNet
      securityContext:
        runAsUser: 1337
        runAsGroup: 1337
        seccompProfile: {type: RuntimeDefault}
      initContainers:
        - name: meshctl-init
          image: "meshctl:0.2.0"
          imagePullPolicy: "IfNotPresent"
          args:
            - proxy
            - init
            - --node=$(NODE_NAME)
            - --workload=meshctl-node
            - --ip=$(POD_IPS)
            - --xds-address
            - meshctl.istio-system.svc:15012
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
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
      containers:
        - name: istio-proxy
          image: "envoyproxy/envoy:v1.40.2"
          imagePullPolicy: "IfNotPresent"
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
            - {name: POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
            - {name: POD_NAMESPACE, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}
            - {name: INSTANCE_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
            - {name: HOST_IP, valueFrom: {fieldRef: {fieldPath: status.hostIP}}}
            - {name: SERVICE_ACCOUNT, valueFrom: {fieldRef: {fieldPath: spec.serviceAccountName}}}
            - {name: OTEL_RESOURCE_ATTRIBUTES, value: service.name=meshctl-node}
          readinessProbe:
            httpGet: {path: /healthz/ready, port: 15021}
            periodSeconds: 2
            timeoutSeconds: 3
          volumeMounts:
            - {name: meshctl-proxy, mountPath: /var/run/meshctl/proxy}
            - {name: meshctl-ca-root, mountPath: /var/run/meshctl/ca, readOnly: true}
            - {name: meshctl-token, mountPath: /var/run/meshctl/token, readOnly: true}
          resources:
            limits:
              memory: 1Gi
            requests:
              cpu: 100m
              memory: 128Mi
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext: *unprivileged
        - name: rules
          image: "meshctl:0.2.0"
          imagePullPolicy: "IfNotPresent"
          args:
            - node
            - --socket
            - /var/run/meshctl/proxy/bootstrap.sock
            - --ready-file
            - /var/run/meshctl/proxy/ready
            - --iptables=auto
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
