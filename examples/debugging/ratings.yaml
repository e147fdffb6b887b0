apiVersion: security.istio.io/v1
kind: AuthorizationPolicy
metadata: {name: ratings, namespace: book}
spec:
  selector: {matchLabels: {app: ratings}}
  rules:
    - from: [{source: {principals: [cluster.local/ns/book/sa/reviews]}}]
      to: [{operation: {methods: [GET]}}]
    - from: [{source: {namespaces: [admin]}}]
