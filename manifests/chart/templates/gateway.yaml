{{- $taken := dict }}
{{- range $name, $own := .Values.gateways }}
{{- $values := dict }}
{{- range list $.Values.gatewayDefaults $own }}{{ include "meshctl.overlay" (dict "base" $values "over" .) }}{{ end }}
{{- if and (kindIs "map" $own) $values.enabled }}
{{- /* Argo CD would overwrite Istio's gateway. If it is ours, the default type would take its load balancer away. */}}
{{- if and $.Values.besideIstio (eq $name "istio-ingressgateway") (not $values.service.type) }}
{{- fail "Istio's gateway is named istio-ingressgateway: set gateways.istio-ingressgateway.enabled=false, or set its service.type if that gateway is meshctl's" }}
{{- end }}
{{- $namespace := default $.Release.Namespace $values.namespace }}
{{- /* Istio's gateway of the same name has an account named istio-ingressgateway, so ours has another. */}}
{{- $app := regexReplaceAll "^istio-" $name "meshctl-" }}
{{- /* It would have the other's identity, and be selected with the other's pods. */}}
{{- $account := printf "%s/%s" $namespace $app }}
{{- if or (hasKey $taken $account) (regexMatch "^meshctl(-capture|-haproxy|-node)?$" $app) }}
{{- fail (printf "the gateway %s would share the name %s with %s; rename it" $name $app (default "a part of meshctl" (get $taken $account))) }}
{{- end }}
{{- $_ := set $taken $account (printf "the gateway %s" $name) }}
{{- $istio := default (trimPrefix "meshctl-" $app) (get (default dict $values.podLabels) "istio") }}
{{- $labels := dict "app.kubernetes.io/name" $app "app.kubernetes.io/part-of" "meshctl" "istio" $istio }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ toJson $app }}
  namespace: {{ toJson $namespace }}
  labels: {app.kubernetes.io/part-of: meshctl}
automountServiceAccountToken: false
{{- if ne $namespace $.Release.Namespace }}
---
# Outside the control plane's namespace, a gateway is sent only the Secrets that its account may read.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ toJson $app }}
  namespace: {{ toJson $namespace }}
  labels: {app.kubernetes.io/part-of: meshctl}
rules:
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ toJson $app }}
  namespace: {{ toJson $namespace }}
  labels: {app.kubernetes.io/part-of: meshctl}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ toJson $app }}}
subjects:
  - {kind: ServiceAccount, name: {{ toJson $app }}, namespace: {{ toJson $namespace }}}
{{- end }}
---
{{- $service := $values.service }}
{{- if hasKey (default dict $service.labels) "app.kubernetes.io/part-of" }}{{ fail "service.labels cannot change the label app.kubernetes.io/part-of" }}{{ end }}
{{- $serviceLabels := dict }}
{{- range list $labels $service.labels }}{{ include "meshctl.overlay" (dict "base" $serviceLabels "over" .) }}{{ end }}
apiVersion: v1
kind: Service
metadata:
  name: {{ toJson $name }}
  namespace: {{ toJson $namespace }}
  labels: {{- toYaml $serviceLabels | nindent 4 }}
  {{- with $service.annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  {{- /* Beside Istio it serves Istio's Gateways, which may be meant for few. */}}
  {{- $type := default (ternary "ClusterIP" "LoadBalancer" $.Values.besideIstio) $service.type }}
  type: {{ $type }}
  {{- /* Kubernetes refuses these until the Service is exposed, and then they must hold from the first moment. */}}
  {{- if and (eq $type "ClusterIP") (not $service.externalIPs) }}{{ $service = omit $service "externalTrafficPolicy" "loadBalancerClass" "loadBalancerSourceRanges" }}{{ end }}
  {{- with omit $service "type" "labels" "annotations" "ports" "statusPort" }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
  selector: {app.kubernetes.io/name: {{ toJson $app }}}
  {{- $status := ternary (dict "name" "status-port" "port" 15021) dict $service.statusPort }}
  {{- range $service.ports }}{{ if eq (toJson .port) "15021" }}{{ $status = . }}{{ end }}{{ end }}
  ports:
    {{- with $status }}
    # First, because AWS's classic load balancer checks the health of the first port.
    - {{ toJson . }}
    {{- end }}
    {{- range $service.ports }}
    {{- if ne (toJson .port) "15021" }}
    - {{ toJson . }}
    {{- end }}
    {{- end }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ toJson $name }}
  namespace: {{ toJson $namespace }}
  labels: {{- toYaml $labels | nindent 4 }}
spec:
  {{- include "meshctl.replicas" $values }}
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels: {app.kubernetes.io/name: {{ toJson $app }}}
  template:
    {{- /* No `app: istio-ingressgateway`: with it, the Service of Istio's gateway would select these pods. */}}
    {{- $selector := dict "app.kubernetes.io/name" $app "meshctl.io/proxy" "gateway" }}
    {{- $scrape := dict "prometheus.io/scrape" "true" "prometheus.io/port" "15090" "prometheus.io/path" "/stats/prometheus" }}
    {{- $metadata := dict "values" $values "selector" $selector "labels" (dict "istio" $istio) "annotations" $scrape }}
    metadata: {{- include "meshctl.podMetadata" $metadata | nindent 6 }}
    spec:
      serviceAccountName: {{ toJson $app }}
      {{- include "meshctl.podSpec" (dict "root" $ "values" $values) | nindent 6 }}
      securityContext:
        runAsNonRoot: true
        {{- include "meshctl.user" $values | nindent 8 }}
        # A Gateway's port that the Service does not list is bound as written, even if it is below 1024.
        sysctls:
          - {name: net.ipv4.ip_unprivileged_port_start, value: "0"}
      initContainers:
        - name: meshctl-init
          image: {{ toJson $.Values.image }}
          imagePullPolicy: {{ toJson $.Values.imagePullPolicy }}
          args:
            - proxy
            - init
            - --gateway
            - --workload
            - {{ toJson $name }}
            - --ip
            - $(POD_IPS)
            - --xds-address
            - meshctl.{{ $.Release.Namespace }}.svc:15012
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
          securityContext: {{- include "meshctl.unprivileged" . | nindent 12 }}
      containers:
        - name: istio-proxy
          image: {{ toJson $.Values.envoyImage }}
          imagePullPolicy: {{ toJson $.Values.imagePullPolicy }}
          command: [envoy]
          args:
            - --config-path
            - /var/run/meshctl/proxy/bootstrap.json
            - --concurrency
            - "{{ toJson $values.concurrency }}"
            - --disable-hot-restart
            - --drain-strategy
            - immediate
            - --drain-time-s
            - *drain-seconds
            - --file-flush-interval-msec
            - "1000"
            - --log-level
            - {{ toJson $values.logLevel }}
          env:
            {{- include "meshctl.podFields" . | nindent 12 }}
            - {name: OTEL_RESOURCE_ATTRIBUTES, value: {{ printf "service.name=%s.$(POD_NAMESPACE)" $name | toJson }}}
          ports:
            {{- $declared := dict "15021" true "15090" true }}
            {{- range $service.ports }}
            {{- $port := toJson (default .port .targetPort) }}
            {{- if not (hasKey $declared $port) }}
            {{- $_ := set $declared $port true }}
            {{- /* A container's port cannot have every name that a Service's can. */}}
            - {name: {{ ternary .name (printf "tcp-%s" $port) (regexMatch "^[a-z][a-z0-9]{0,14}$" .name) | toJson }}, containerPort: {{ $port }}}
            {{- end }}
            {{- end }}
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
            {{- with $values.volumeMounts }}{{ toYaml . | nindent 12 }}{{ end }}
          resources: {{- toYaml $values.resources | nindent 12 }}
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext: {{- include "meshctl.unprivileged" . | nindent 12 }}
      volumes:
        - name: meshctl-proxy
          emptyDir: {medium: Memory, sizeLimit: 4Mi}
        - name: meshctl-ca-root
          configMap: {name: meshctl-ca-root}
        - name: meshctl-token
          projected:
            sources:
              - serviceAccountToken: {audience: meshctl, path: token, expirationSeconds: 3600}
        {{- with $values.volumes }}{{ toYaml . | nindent 8 }}{{ end }}
{{- include "meshctl.scaling" (dict "name" $name "app" $app "namespace" $namespace "values" $values) }}
{{- end }}
{{- end }}
