# Once a pod has an ALLOW policy, it refuses whatever no such policy admits.
apiVersion: security.istio.io/v1
kind: AuthorizationPolicy
metadata:
  name: details
spec:
  selector:
    matchLabels: {app: details}
  action: ALLOW
  rules:
    - from:
        - source:
            principals: [cluster.local/ns/book/sa/productpage]
