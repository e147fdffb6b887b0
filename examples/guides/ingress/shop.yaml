apiVersion: networking.k8s.io/v1
kind: IngressClass
metadata: {name: mesh}
spec: {controller: meshctl.io/envoy}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata: {name: shop}
spec:
  ingressClassName: mesh
  rules:
    - host: shop.example.com
      http:
        paths:
          - path: /
            pathType: Prefix
            backend: {service: {name: productpage, port: {number: 9080}}}
          - path: /ratings
            pathType: Prefix
            backend: {service: {name: ratings, port: {name: http}}}
