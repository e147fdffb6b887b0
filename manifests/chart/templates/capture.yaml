{{- $values := dict }}
{{- include "meshctl.overlay" (dict "base" $values "over" .Values.capture) }}
{{- if $values.enabled }}
# In a namespace of its own, so that the control plane's need not allow privileged pods.
apiVersion: v1
kind: Namespace
metadata:
  name: meshctl-capture
  labels: {app.kubernetes.io/part-of: meshctl, pod-security.kubernetes.io/enforce: privileged}
{{- include "meshctl.priorityQuota" (dict "name" "meshctl-capture" "namespace" "meshctl-capture" "values" $values) }}
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: meshctl-capture
  namespace: meshctl-capture
  labels: {app.kubernetes.io/name: meshctl-capture, app.kubernetes.io/part-of: meshctl}
spec:
  # Running pods do not need their agent, and new ones wait for it.
  updateStrategy:
    rollingUpdate: {maxUnavailable: 10%}
  selector:
    matchLabels: {app.kubernetes.io/name: meshctl-capture}
  template:
    {{- $selector := dict "app.kubernetes.io/name" "meshctl-capture" }}
    metadata: {{- include "meshctl.podMetadata" (dict "values" $values "selector" $selector) | nindent 6 }}
    spec:
      automountServiceAccountToken: false
      {{- include "meshctl.podSpec" (dict "root" $ "values" $values) | nindent 6 }}
      # This is how it knows the host's namespace, which it leaves alone.
      hostNetwork: true
      securityContext:
        runAsUser: 0
        runAsGroup: 0
        seccompProfile: {type: RuntimeDefault}
        seLinuxOptions: {type: spc_t}
      containers:
        - name: agent
          image: {{ toJson $.Values.image }}
          imagePullPolicy: {{ toJson $.Values.imagePullPolicy }}
          args:
            - capture
            - --netns-dir=/host/netns
            - --ready-file=/run/ready
            - --iptables={{ .Values.iptables }}
          readinessProbe:
            exec: {command: [test, -e, /run/ready]}
            periodSeconds: 3
            timeoutSeconds: 5
          resources: {{- toYaml $values.resources | nindent 12 }}
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL], add: [SYS_ADMIN, NET_ADMIN, NET_RAW]}
          volumeMounts:
            # Each namespace is a mount of its own, and most are made after the agent has started.
            - {name: netns, mountPath: /host/netns, readOnly: true, mountPropagation: HostToContainer}
            - {name: run, mountPath: /run}
      volumes:
        # A new node has no such folder before its first pod.
        - name: netns
          hostPath: {path: {{ toJson $values.netnsDir }}, type: DirectoryOrCreate}
        - name: run
          emptyDir: {medium: Memory, sizeLimit: 1Mi}
{{- end }}
