{{- $values := dict }}
{{- include "meshctl.overlay" (dict "base" $values "over" .Values.controlPlane) }}
{{- $injection := dict "imagePullPolicy" .Values.imagePullPolicy "iptables" .Values.iptables "nodeCapture" .Values.capture.enabled }}
{{- with .Values.imagePullSecrets }}{{ $_ := set $injection "imagePullSecrets" . }}{{ end }}
{{- include "meshctl.overlay" (dict "base" $injection "over" .Values.sidecar) }}
apiVersion: v1
kind: Service
metadata:
  name: meshctl
  namespace: {{ toJson .Release.Namespace }}
  labels: {app.kubernetes.io/name: meshctl, app.kubernetes.io/part-of: meshctl}
spec:
  selector: {app.kubernetes.io/name: meshctl}
  ports:
    - {name: tls-xds, port: 15012, targetPort: 15012}
    - {name: https-webhooks, port: 443, targetPort: {{ toJson $values.webhookPort }}}
    - {name: http-monitoring, port: 15014, targetPort: 15014}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: meshctl
  namespace: {{ toJson .Release.Namespace }}
  labels: {app.kubernetes.io/name: meshctl, app.kubernetes.io/part-of: meshctl}
spec:
  {{- include "meshctl.replicas" $values }}
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels: {app.kubernetes.io/name: meshctl}
  template:
    {{- $selector := dict "app.kubernetes.io/name" "meshctl" }}
    {{- $scrape := dict "prometheus.io/scrape" "true" "prometheus.io/port" "15014" }}
    metadata: {{- include "meshctl.podMetadata" (dict "values" $values "selector" $selector "annotations" $scrape) | nindent 6 }}
    spec:
      serviceAccountName: meshctl
      {{- include "meshctl.podSpec" (dict "root" $ "values" $values) | nindent 6 }}
      securityContext:
        runAsNonRoot: true
        {{- include "meshctl.user" $values | nindent 8 }}
      # The server injects the images of its own pod, so whatever changes these two changes the sidecars' too.
      initContainers:
        - name: envoy
          image: {{ toJson $.Values.envoyImage }}
          imagePullPolicy: {{ toJson $.Values.imagePullPolicy }}
          command: [envoy, --version]
          resources:
            requests: {cpu: 10m, memory: 64Mi}
            limits: {cpu: "1", memory: 128Mi}
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext: {{- include "meshctl.unprivileged" . | nindent 12 }}
      containers:
        - name: meshctl
          image: {{ toJson $.Values.image }}
          imagePullPolicy: {{ toJson $.Values.imagePullPolicy }}
          args:
            - serve
            - --xds-tls
            - 0.0.0.0:15012
            - --webhooks
            - 0.0.0.0:{{ toJson $values.webhookPort }}
            {{- if .Values.deployGateways }}
            - --deploy-gateways
            {{- end }}
            - --log-level={{ $values.logLevel }}
            - {{ printf "--certificate-lifetime=%s" $values.certificateLifetime | toJson }}
            - {{ printf "--injection=%s" (toJson $injection) | replace "$" "$$" | toJson }}
            {{- if .Values.besideIstio }}
            - --beside-istio
            {{- end }}
          env:
            - name: POD_NAME
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
            - name: POD_NAMESPACE
              valueFrom: {fieldRef: {fieldPath: metadata.namespace}}
          ports:
            - {name: tls-xds, containerPort: 15012}
            - {name: https-webhooks, containerPort: {{ toJson $values.webhookPort }}}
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
          resources: {{- toYaml $values.resources | nindent 12 }}
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext: {{- include "meshctl.unprivileged" . | nindent 12 }}
{{- include "meshctl.scaling" (dict "name" "meshctl" "app" "meshctl" "namespace" .Release.Namespace "values" $values) }}
