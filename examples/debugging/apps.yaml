# The workloads of docs/guides/debugging.md. They are for reading only: the images do not exist.
apiVersion: apps/v1
kind: Deployment
metadata: {name: gateway, namespace: book}
spec:
  selector: {matchLabels: {app: gateway}}
  template:
    metadata: {labels: {app: gateway, meshctl.io/proxy: gateway}}
    spec: {serviceAccountName: gateway, containers: [{name: app, image: gateway}]}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: productpage, namespace: book}
spec:
  selector: {matchLabels: {app: productpage}}
  template:
    metadata: {labels: {app: productpage}}
    spec: {serviceAccountName: productpage, containers: [{name: app, image: productpage}]}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: reviews-v1, namespace: book}
spec:
  selector: {matchLabels: {app: reviews, version: v1}}
  template:
    metadata: {labels: {app: reviews, version: v1}}
    spec: {serviceAccountName: reviews, containers: [{name: app, image: reviews}]}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: reviews-v2, namespace: book}
spec:
  selector: {matchLabels: {app: reviews, version: v2}}
  template:
    metadata: {labels: {app: reviews, version: v2}}
    spec: {serviceAccountName: reviews, containers: [{name: app, image: reviews}]}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: ratings, namespace: book}
spec:
  selector: {matchLabels: {app: ratings}}
  template:
    metadata: {labels: {app: ratings}}
    spec: {serviceAccountName: ratings, containers: [{name: app, image: ratings}]}
---
apiVersion: v1
kind: Service
metadata: {name: productpage, namespace: book}
spec: {selector: {app: productpage}, ports: [{name: http, port: 9080}]}
---
apiVersion: v1
kind: Service
metadata: {name: reviews, namespace: book}
spec: {selector: {app: reviews}, ports: [{name: http, port: 9080}]}
---
apiVersion: v1
kind: Service
metadata: {name: ratings, namespace: book}
spec: {selector: {app: ratings}, ports: [{name: http, port: 9080}]}
