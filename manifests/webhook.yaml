# No pod matches more than one of these. The control plane fills in each caBundle.
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: meshctl
  labels: {app.kubernetes.io/part-of: meshctl}
webhooks:
  # Beside Istio, `meshctl install` applies this one alone.
  - name: namespace.inject.meshctl.io
    namespaceSelector:
      matchExpressions:
        - {key: meshctl.io/injection, operator: In, values: [enabled]}
        - {key: kubernetes.io/metadata.name, operator: NotIn, values: [kube-system]}
    objectSelector:
      matchExpressions:
        - {key: sidecar.istio.io/inject, operator: NotIn, values: ["false"]}
    rules:
      - {operations: [CREATE], apiGroups: [""], apiVersions: [v1], resources: [pods]}
    clientConfig:
      service: {name: meshctl, namespace: istio-system, path: /inject, port: 443}
    failurePolicy: Fail
    sideEffects: None
    admissionReviewVersions: [v1]
  # These two follow Istio's labels.
  - name: istio-namespace.inject.meshctl.io
    namespaceSelector:
      matchExpressions:
        - {key: istio-injection, operator: In, values: [enabled]}
        - {key: meshctl.io/injection, operator: DoesNotExist}
        - {key: kubernetes.io/metadata.name, operator: NotIn, values: [kube-system]}
    objectSelector:
      matchExpressions:
        - {key: sidecar.istio.io/inject, operator: NotIn, values: ["false"]}
    rules:
      - {operations: [CREATE], apiGroups: [""], apiVersions: [v1], resources: [pods]}
    clientConfig:
      service: {name: meshctl, namespace: istio-system, path: /inject, port: 443}
    failurePolicy: Fail
    sideEffects: None
    admissionReviewVersions: [v1]
  - name: istio-pod.inject.meshctl.io
    namespaceSelector:
      matchExpressions:
        - {key: istio-injection, operator: DoesNotExist}
        - {key: meshctl.io/injection, operator: DoesNotExist}
        - {key: kubernetes.io/metadata.name, operator: NotIn, values: [kube-system]}
    objectSelector:
      matchExpressions:
        - {key: sidecar.istio.io/inject, operator: In, values: ["true"]}
    rules:
      - {operations: [CREATE], apiGroups: [""], apiVersions: [v1], resources: [pods]}
    clientConfig:
      service: {name: meshctl, namespace: istio-system, path: /inject, port: 443}
    failurePolicy: Fail
    sideEffects: None
    admissionReviewVersions: [v1]
