# The page waits half a second for reviews, which for Ada is stuck behind a slow ratings.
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
      timeout: 0.5s
---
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
