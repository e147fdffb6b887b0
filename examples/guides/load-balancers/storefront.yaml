apiVersion: v1
kind: Service
metadata:
  name: storefront
  labels: {service.kubernetes.io/service-proxy-name: meshctl-envoy}
spec:
  type: NodePort
  selector: {app: productpage}
  ports: [{name: http, port: 80, targetPort: 9080, nodePort: 30080}]
