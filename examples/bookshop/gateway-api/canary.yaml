apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata: {name: reviews}
spec:
  parentRefs: [{group: "", kind: Service, name: reviews}]
  rules:
    - matches:
        - headers: [{name: end-user, value: ada}]
      backendRefs: [{name: reviews-v2, port: 9080}]
    - backendRefs:
        - {name: reviews-v1, port: 9080, weight: 80}
        - {name: reviews-v2, port: 9080, weight: 20}
