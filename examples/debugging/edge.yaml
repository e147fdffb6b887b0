apiVersion: networking.istio.io/v1
kind: Gateway
metadata: {name: shop, namespace: book}
spec:
  selector: {app: gateway}
  servers:
    - port: {number: 8080, name: http, protocol: HTTP}
      hosts: [shop.example.com]
---
apiVersion: networking.istio.io/v1
kind: VirtualService
metadata: {name: shop, namespace: book}
spec:
  hosts: [shop.example.com]
  gateways: [shop]
  http:
    - match: [{uri: {exact: /books}}]
      route: [{destination: {host: productpage}}]
    - match: [{uri: {prefix: /api/}}]
      route: [{destination: {host: reviews}}]
