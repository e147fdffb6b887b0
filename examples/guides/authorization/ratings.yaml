apiVersion: security.istio.io/v1
kind: AuthorizationPolicy
metadata: {name: ratings}
spec:
  selector: {matchLabels: {app: ratings}}
  action: ALLOW
  rules:
    - from: [{source: {serviceAccounts: [reviews]}}]
      to: [{operation: {methods: [GET], paths: ["/ratings*"]}}]
