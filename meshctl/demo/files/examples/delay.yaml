# Ada's calls to ratings are held for two seconds. Reviews goes to v2, since v1 never calls ratings.
apiVersion: networking.istio.io/v1
kind: VirtualService
metadata:
  name: ratings
  namespace: book
spec:
  hosts: [ratings]
  http:
    - match:
        - headers:
            end-user: {exact: ada}
      fault:
        delay:
          fixedDelay: 2s
          percentage: {value: 100}
      route:
        - destination: {host: ratings}
    - route:
        - destination: {host: ratings}
---
apiVersion: networking.istio.io/v1
kind: VirtualService
metadata:
  name: reviews
  namespace: book
spec:
  hosts: [reviews]
  http:
    - route:
        - destination: {host: reviews, subset: v2}
