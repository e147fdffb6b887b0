# Stands in for an egress gateway, so that the guide needs no cluster. Do not apply it.
apiVersion: v1
kind: Service
metadata: {name: egress, namespace: istio-system}
spec:
  selector: {istio: egressgateway}
  ports: [{name: https, port: 443, targetPort: 8443}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: egress, namespace: istio-system}
spec:
  template:
    metadata:
      labels: {istio: egressgateway, meshctl.io/proxy: gateway}
