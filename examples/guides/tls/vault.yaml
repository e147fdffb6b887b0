# Stands in for an application that terminates TLS itself. Do not apply it.
apiVersion: v1
kind: Service
metadata: {name: vault}
spec:
  selector: {app: vault}
  ports: [{name: https, port: 8200}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: vault}
spec:
  template:
    metadata:
      labels: {app: vault}
