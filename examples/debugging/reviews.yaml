apiVersion: networking.istio.io/v1
kind: VirtualService
metadata: {name: reviews, namespace: book}
spec:
  hosts: [reviews]
  http:
    - match: [{headers: {end-user: {exact: ada}}}]
      route: [{destination: {host: reviews, subset: v2}}]
    - route: [{destination: {host: reviews, subset: v1}}]
---
apiVersion: networking.istio.io/v1
kind: DestinationRule
metadata: {name: reviews, namespace: book}
spec:
  host: reviews
  subsets:
    - {name: v1, labels: {version: v1}}
    - {name: v2, labels: {version: "2"}}
