apiVersion: networking.istio.io/v1
kind: Gateway
metadata: {name: vault}
spec:
  selector: {istio: ingressgateway}
  servers:
    - port: {number: 443, name: tls, protocol: TLS}
      hosts: [vault.example.com]
      tls: {mode: PASSTHROUGH}
---
apiVersion: networking.istio.io/v1
kind: VirtualService
metadata: {name: vault}
spec:
  hosts: [vault.example.com]
  gateways: [vault]
  tls:
    - match: [{sniHosts: [vault.example.com]}]
      route:
        - destination: {host: vault, port: {number: 8200}}
