apiVersion: networking.istio.io/v1
kind: Sidecar
metadata: {name: productpage}
spec:
  workloadSelector: {labels: {app: productpage}}
  egress:
    - hosts:
        - ./details.book.svc.cluster.local
        - ./reviews.book.svc.cluster.local
