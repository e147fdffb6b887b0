apiVersion: gateway.networking.k8s.io/v1
kind: Gateway
metadata:
  name: bookshop
  annotations: {networking.istio.io/service-type: ClusterIP}
spec:
  gatewayClassName: meshctl
  listeners:
    - {name: http, port: 80, protocol: HTTP}
---
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata: {name: bookshop}
spec:
  parentRefs: [{name: bookshop}]
  rules:
    - backendRefs: [{name: productpage, port: 9080}]
