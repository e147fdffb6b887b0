# Generated from the chart's default values by `make generate`.
# The control plane writes a Secret here for each Ingress, and each agent a Lease. In a namespace of their own, the
# agents can read no other Secret.
apiVersion: v1
kind: Namespace
metadata:
  name: meshctl-haproxy
  labels: {app.kubernetes.io/part-of: meshctl, pod-security.kubernetes.io/enforce: privileged}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: meshctl-haproxy
  namespace: meshctl-haproxy
  labels: {app.kubernetes.io/part-of: meshctl}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: meshctl
  namespace: meshctl-haproxy
  labels: {app.kubernetes.io/part-of: meshctl}
rules:
  - apiGroups: [""]
    resources: [secrets]
    verbs: [list, watch, create, update, delete]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [list, watch, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: meshctl
  namespace: meshctl-haproxy
  labels: {app.kubernetes.io/part-of: meshctl}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: meshctl}
subjects:
  - {kind: ServiceAccount, name: meshctl, namespace: "istio-system"}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: meshctl-haproxy
  namespace: meshctl-haproxy
  labels: {app.kubernetes.io/part-of: meshctl}
rules:
  - apiGroups: [""]
    resources: [secrets]
    verbs: [list, watch]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: meshctl-haproxy
  namespace: meshctl-haproxy
  labels: {app.kubernetes.io/part-of: meshctl}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: meshctl-haproxy}
subjects:
  - {kind: ServiceAccount, name: meshctl-haproxy, namespace: meshctl-haproxy}
---
apiVersion: v1
kind: ResourceQuota
metadata:
  name: meshctl-haproxy
  namespace: "meshctl-haproxy"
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
  name: meshctl-haproxy
  namespace: meshctl-haproxy
  labels: {app.kubernetes.io/name: meshctl-haproxy, app.kubernetes.io/part-of: meshctl}
spec:
  # A rolling update takes one node at a time, and not before the last one can take over.
  minReadySeconds: 2
  updateStrategy: {type: "OnDelete"}
  selector:
    matchLabels: {app.kubernetes.io/name: meshctl-haproxy}
  template:
    metadata:
      labels:
        app.kubernetes.io/name: meshctl-haproxy
        app.kubernetes.io/part-of: meshctl
        sidecar.istio.io/inject: 'false'
    spec:
      serviceAccountName: meshctl-haproxy
      enableServiceLinks: false
      nodeSelector:
        kubernetes.io/os: linux
      priorityClassName: system-node-critical
      hostNetwork: true
      # The sandbox then reaps the workers of an HAProxy that was killed.
      shareProcessNamespace: true
      securityContext:
        runAsUser: 0
        runAsGroup: 0
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: agent
          image: "meshctl:0.2.0"
          imagePullPolicy: "IfNotPresent"
          args: [haproxy, --node, $(NODE_NAME), --user, "65532"]
          env:
            - name: NODE_NAME
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
          readinessProbe:
            exec: {command: [test, -e, /run/meshctl-haproxy/ready]}
            periodSeconds: 3
            timeoutSeconds: 5
          resources:
            requests:
              cpu: 100m
              memory: 128Mi
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
              # The first three are for addresses, VRRP and ports 80 and 443. The rest confine and signal the workers.
              add: [NET_ADMIN, NET_RAW, NET_BIND_SERVICE, SETUID, SETGID, SYS_CHROOT, KILL]
          volumeMounts:
            - {name: state, mountPath: /run/meshctl-haproxy}
      volumes:
        # Like an address, it outlives the pod but not a reboot. It tells the next agent what a killed one has left.
        - name: state
          hostPath: {path: /run/meshctl-haproxy, type: DirectoryOrCreate}
