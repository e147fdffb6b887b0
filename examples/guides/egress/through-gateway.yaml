apiVersion: networking.istio.io/v1
kind: Gateway
metadata: {name: out}
spec:
  selector: {istio: egressgateway}
  servers:
    - port: {number: 443, name: tls, protocol: TLS}
      hosts: [covers.example.com]
      tls: {mode: PASSTHROUGH}
---
apiVersion: networking.istio.io/v1
kind: VirtualService
metadata: {name: covers}
spec:
  hosts: [covers.example.com]
  gateways: [mesh, out]
  tls:
    - match: [{gateways: [mesh], sniHosts: [covers.example.com]}]
      route:
        - destination: {host: egress.istio-system.svc.cluster.local, port: {number: 443}}
    - match: [{gateways: [out], sniHosts: [covers.example.com]}]
      route:
        - destination: {host: covers.example.com, port: {number: 443}}
