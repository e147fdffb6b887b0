apiVersion: security.istio.io/v1
kind: RequestAuthentication
metadata: {name: login}
spec:
  selector: {matchLabels: {app: productpage}}
  jwtRules:
    - issuer: https://login.example.com
      jwksUri: https://login.example.com/keys
      audiences: [bookshop]
---
apiVersion: security.istio.io/v1
kind: AuthorizationPolicy
metadata: {name: require-login}
spec:
  selector: {matchLabels: {app: productpage}}
  action: ALLOW
  rules:
    - from: [{source: {requestPrincipals: ["*"]}}]
