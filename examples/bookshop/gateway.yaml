# Lets requests from outside the mesh reach the product page.
apiVersion: networking.istio.io/v1
kind: Gateway
metadata:
  name: bookshop
spec:
  selector: {istio: ingressgateway}
  servers:
    - port: {number: 80, name: http, protocol: HTTP}
      hosts: ["*"]
---
apiVersion: networking.istio.io/v1
kind: VirtualService
metadata:
  name: bookshop
spec:
  hosts: ["*"]
  gateways: [bookshop]
  http:
    - route:
        - destination:
            host: productpage
            port: {number: 9080}
