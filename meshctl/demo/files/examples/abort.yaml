# Ada's calls to ratings are answered with 500 by the caller's own proxy.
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
        abort:
          httpStatus: 500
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
