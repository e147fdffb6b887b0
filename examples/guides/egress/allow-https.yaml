apiVersion: networking.istio.io/v1
kind: ServiceEntry
metadata: {name: covers}
spec:
  hosts: [covers.example.com]
  ports: [{name: https, number: 443, protocol: HTTPS}]
  resolution: DNS
