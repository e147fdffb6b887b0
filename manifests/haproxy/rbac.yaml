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
  - {kind: ServiceAccount, name: meshctl, namespace: istio-system}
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
