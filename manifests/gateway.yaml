# Generated from the chart's default values by `make generate`.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: "meshctl-ingressgateway"
  namespace: "istio-system"
  labels: {app.kubernetes.io/part-of: meshctl}
automountServiceAccountToken: false
---
apiVersion: v1
kind: Service
metadata:
  name: "istio-ingressgateway"
  namespace: "istio-system"
  labels:
    app.kubernetes.io/name: meshctl-ingressgateway
    app.kubernetes.io/part-of: meshctl
    istio: ingressgateway
spec:
  type: LoadBalancer
  selector: {app.kubernetes.io/name: "meshctl-ingressgateway"}
  ports:
    # First, because AWS's classic load balancer checks the health of the first port.
    - {"name":"status-port","port":15021}
    - {"name":"http","port":80,"targetPort":8080}
    - {"name":"https","port":443,"targetPort":8443}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: "istio-ingressgateway"
  namespace: "istio-system"
  labels:
    app.kubernetes.io/name: meshctl-ingressgateway
    app.kubernetes.io/part-of: meshctl
    istio: ingressgateway
spec:
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels: {app.kubernetes.io/name: "meshctl-ingressgateway"}
  template:
    metadata:
      annotations:
        prometheus.io/path: /stats/prometheus
        prometheus.io/port: '15090'
        prometheus.io/scrape: 'true'
      labels:
        app.kubernetes.io/name: meshctl-ingressgateway
        app.kubernetes.io/part-of: meshctl
        istio: ingressgateway
        meshctl.io/proxy: gateway
        sidecar.istio.io/inject: 'false'
    spec:
      serviceAccountName: "meshctl-ingressgateway"
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 1337
        runAsGroup: 1337
        seccompProfile: {type: RuntimeDefault}
        # A Gateway's port that the Service does not list is bound as written, even if it is below 1024.
        sysctls:
          - {name: net.ipv4.ip_unprivileged_port_start, value: "0"}
      initContainers:
        - name: meshctl-init
          image: "meshctl:0.2.0"
          imagePullPolicy: "IfNotPresent"
          args:
            - proxy
            - init
            - --gateway
            - --workload
            - "istio-ingressgateway"
            - --ip
            - $(POD_IPS)
            - --xds-address
            - meshctl.istio-system.svc:15012
            - --xds-ca
            - /var/run/meshctl/ca/root-cert.pem
            - --xds-token
            - /var/run/meshctl/token/token
            - --bootstrap
            - /var/run/meshctl/proxy/bootstrap.json
            # The same as Envoy's, so that the control plane knows when a refused connection has been closed.
            - --drain-time-s
            - &drain-seconds "45"
            - --memory-limit=$(MEMORY_LIMIT)
            - --max-connections=$(MAX_CONNECTIONS)
          env:
            - name: POD_NAME
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
            - name: POD_NAMESPACE
              valueFrom: {fieldRef: {fieldPath: metadata.namespace}}
            - name: POD_IPS
              valueFrom: {fieldRef: {fieldPath: status.podIPs}}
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
          securityContext:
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
            - --drain-time-s
            - *drain-seconds
            - --file-flush-interval-msec
            - "1000"
            - --log-level
            - "warning"
          env:
            - {name: POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
            - {name: POD_NAMESPACE, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}
            - {name: INSTANCE_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
            - {name: HOST_IP, valueFrom: {fieldRef: {fieldPath: status.hostIP}}}
            - {name: SERVICE_ACCOUNT, valueFrom: {fieldRef: {fieldPath: spec.serviceAccountName}}}
            - {name: OTEL_RESOURCE_ATTRIBUTES, value: "service.name=istio-ingressgateway.$(POD_NAMESPACE)"}
          ports:
            - {name: "http", containerPort: 8080}
            - {name: "https", containerPort: 8443}
            - {name: http-envoy-prom, containerPort: 15090}
          readinessProbe:
            httpGet: {path: /healthz/ready, port: 15021}
            periodSeconds: 2
            timeoutSeconds: 3
          lifecycle:
            preStop:
              exec:
                command:
                  - bash
                  - -c
                  - |
                    # Ask clients to reconnect, serve for 5 s while load balancers catch up, then wait for the last
                    # connection. Only bash's builtins are used: a read from a silent socket is the sleep.
                    admin() {
                      exec 3<>/dev/tcp/127.0.0.1/15000 || exit 0
                      printf '%s HTTP/1.1\r\nHost: admin\r\nConnection: close\r\n\r\n' "$1" >&3
                      read -r -d '' -t 5 -u 3 answer
                    }
                    pause() { read -r -t "$1" <>/dev/tcp/127.0.0.1/15000; }
                    has_clients() {
                      admin 'GET /stats?filter=^listener.*_[0-9]*.downstream_cx_active'
                      while read -r name count; do
                        case $name in
                          *_15021.* | *_15090.* | *.worker_*) ;;
                          listener.*) [ "$count" = 0 ] || return 0 ;;
                        esac
                      done <<<"$answer"
                      return 1
                    }
                    admin 'POST /drain_listeners?graceful&skip_exit'
                    pause 5
                    while [ $SECONDS -lt 25 ] && has_clients; do pause 1; done
                    exit 0
          volumeMounts:
            - {name: meshctl-proxy, mountPath: /var/run/meshctl/proxy, readOnly: true}
            - {name: meshctl-ca-root, mountPath: /var/run/meshctl/ca, readOnly: true}
            - {name: meshctl-token, mountPath: /var/run/meshctl/token, readOnly: true}
          resources:
            limits:
              memory: 1Gi
            requests:
              cpu: 100m
              memory: 128Mi
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
      volumes:
        - name: meshctl-proxy
          emptyDir: {medium: Memory, sizeLimit: 4Mi}
        - name: meshctl-ca-root
          configMap: {name: meshctl-ca-root}
        - name: meshctl-token
          projected:
            sources:
              - serviceAccountToken: {audience: meshctl, path: token, expirationSeconds: 3600}
