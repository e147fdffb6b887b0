# Generated from the chart's default values by `make generate`.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: meshctl
  namespace: "istio-system"
  labels: {app.kubernetes.io/part-of: meshctl}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: meshctl
  labels: {app.kubernetes.io/part-of: meshctl}
rules:
  # What proxies' config is compiled from. Secrets hold gateways' certificates and the CA.
  - apiGroups: [""]
    resources: [namespaces, nodes, pods, services, secrets]
    verbs: [list, watch]
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    verbs: [list, watch]
  - apiGroups: [networking.k8s.io]
    resources: [ingressclasses, ingresses, networkpolicies]
    verbs: [list, watch]
  - apiGroups: [gateway.networking.k8s.io]
    resources:
      - backendtlspolicies
      - gatewayclasses
      - gateways
      - grpcroutes
      - httproutes
      - listenersets
      - referencegrants
      - tcproutes
      - tlsroutes
      - udproutes
    verbs: [list, watch]
  - apiGroups: [networking.istio.io]
    resources:
      - destinationrules
      - envoyfilters
      - gateways
      - proxyconfigs
      - serviceentries
      - sidecars
      - virtualservices
      - workloadentries
      - workloadgroups
    verbs: [list, watch]
  - apiGroups: [security.istio.io]
    resources: [authorizationpolicies, peerauthentications, requestauthentications]
    verbs: [list, watch]
  - apiGroups: [telemetry.istio.io]
    resources: [telemetries]
    verbs: [list, watch]
  - apiGroups: [extensions.istio.io]
    resources: [trafficextensions, wasmplugins]
    verbs: [list, watch]
  - apiGroups: [meshctl.io]
    resources: [ratelimits]
    verbs: [list, watch]
  # The CA bundles and parameters that Gateways and BackendTLSPolicies name. None is read until one is named.
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [list, watch]
  # Saying on each object whether it is live.
  - apiGroups: [""]
    resources: [services/status]
    verbs: [patch]
  - apiGroups: [networking.k8s.io]
    resources: [ingresses/status]
    verbs: [patch]
  - apiGroups: [gateway.networking.k8s.io]
    resources:
      - backendtlspolicies/status
      - gatewayclasses/status
      - gateways/status
      - grpcroutes/status
      - httproutes/status
      - listenersets/status
      - tcproutes/status
      - tlsroutes/status
      - udproutes/status
    verbs: [patch]
  - apiGroups: [networking.istio.io]
    resources:
      - destinationrules/status
      - envoyfilters/status
      - gateways/status
      - proxyconfigs/status
      - serviceentries/status
      - sidecars/status
      - virtualservices/status
      - workloadentries/status
      - workloadgroups/status
    verbs: [patch]
  - apiGroups: [security.istio.io]
    resources: [authorizationpolicies/status, peerauthentications/status, requestauthentications/status]
    verbs: [patch]
  - apiGroups: [telemetry.istio.io]
    resources: [telemetries/status]
    verbs: [patch]
  - apiGroups: [extensions.istio.io]
    resources: [trafficextensions/status, wasmplugins/status]
    verbs: [patch]
  - apiGroups: [meshctl.io]
    resources: [ratelimits/status]
    verbs: [patch]
  # Making our GatewayClasses, and saying on them whether the Gateway API's version is supported.
  - apiGroups: [gateway.networking.k8s.io]
    resources: [gatewayclasses]
    verbs: [create]
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    resourceNames: [gatewayclasses.gateway.networking.k8s.io]
    verbs: [list, watch]
  # Giving each Gateway of the Gateway API its own proxies.
  - apiGroups: [""]
    resources: [serviceaccounts, services]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [apps]
    resources: [deployments]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [autoscaling]
    resources: [horizontalpodautoscalers]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: [get, list, watch, create, patch, delete]
  # Finding out which pod a proxy's token belongs to.
  - apiGroups: [authentication.k8s.io]
    resources: [tokenreviews]
    verbs: [create]
  # Finding out whether a proxy's service account may read a Secret.
  - apiGroups: [authorization.k8s.io]
    resources: [subjectaccessreviews]
    verbs: [create]
  # Publishing the root certificate in each namespace. RBAC cannot limit `create` to a name.
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [create]
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [meshctl-ca-root]
    verbs: [list, watch, patch]
  # Keeping the webhooks' caBundle current.
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
    resourceNames: [meshctl]
    verbs: [list, watch, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: meshctl
  labels: {app.kubernetes.io/part-of: meshctl}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: meshctl}
subjects:
  - {kind: ServiceAccount, name: meshctl, namespace: "istio-system"}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: meshctl
  namespace: "istio-system"
  labels: {app.kubernetes.io/part-of: meshctl}
rules:
  # Making the CA, once.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [create]
  # Electing the replica that writes.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [meshctl]
    verbs: [get, update]
  # Where replicas tell each other what their proxies have acknowledged.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [meshctl-status]
    verbs: [get, patch]
  # The operator's settings.
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [meshctl]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: meshctl
  namespace: "istio-system"
  labels: {app.kubernetes.io/part-of: meshctl}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: meshctl}
subjects:
  - {kind: ServiceAccount, name: meshctl, namespace: "istio-system"}
