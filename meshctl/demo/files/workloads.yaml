# What a cluster would know. The demo makes a network namespace for each Pod, at the address given here.
apiVersion: v1
kind: Namespace
metadata: {name: book}
---
apiVersion: v1
kind: Service
metadata: {name: productpage, namespace: book}
spec:
  clusterIP: 10.96.0.10
  selector: {app: productpage}
  ports: [{name: http, port: 9080}]
---
apiVersion: v1
kind: Service
metadata: {name: details, namespace: book}
spec:
  clusterIP: 10.96.0.11
  selector: {app: details}
  ports: [{name: http, port: 9080}]
---
apiVersion: v1
kind: Service
metadata: {name: reviews, namespace: book}
spec:
  clusterIP: 10.96.0.12
  selector: {app: reviews}
  ports: [{name: http, port: 9080}]
---
apiVersion: v1
kind: Service
metadata: {name: ratings, namespace: book}
spec:
  clusterIP: 10.96.0.13
  selector: {app: ratings}
  ports: [{name: http, port: 9080}]
---
apiVersion: v1
kind: Pod
metadata: {name: gateway, namespace: book, labels: {app: gateway, istio: ingressgateway}}
spec:
  containers: [{name: envoy, ports: [{name: http, containerPort: 8080}]}]
status: {phase: Running, podIP: 10.244.0.10, conditions: [{type: Ready, status: "True"}]}
---
apiVersion: v1
kind: Pod
metadata: {name: productpage-v1, namespace: book, labels: {app: productpage, version: v1}}
spec:
  containers: [{name: productpage, ports: [{name: http, containerPort: 9080}]}]
status: {phase: Running, podIP: 10.244.0.11, conditions: [{type: Ready, status: "True"}]}
---
apiVersion: v1
kind: Pod
metadata: {name: details-v1, namespace: book, labels: {app: details, version: v1}}
spec:
  containers: [{name: details, ports: [{name: http, containerPort: 9080}]}]
status: {phase: Running, podIP: 10.244.0.12, conditions: [{type: Ready, status: "True"}]}
---
apiVersion: v1
kind: Pod
metadata: {name: reviews-v1, namespace: book, labels: {app: reviews, version: v1}}
spec:
  containers: [{name: reviews, ports: [{name: http, containerPort: 9080}]}]
status: {phase: Running, podIP: 10.244.0.13, conditions: [{type: Ready, status: "True"}]}
---
apiVersion: v1
kind: Pod
metadata: {name: reviews-v2, namespace: book, labels: {app: reviews, version: v2}}
spec:
  containers: [{name: reviews, ports: [{name: http, containerPort: 9080}]}]
status: {phase: Running, podIP: 10.244.0.14, conditions: [{type: Ready, status: "True"}]}
---
apiVersion: v1
kind: Pod
metadata: {name: reviews-v3, namespace: book, labels: {app: reviews, version: v3}}
spec:
  containers: [{name: reviews, ports: [{name: http, containerPort: 9080}]}]
status: {phase: Running, podIP: 10.244.0.15, conditions: [{type: Ready, status: "True"}]}
---
apiVersion: v1
kind: Pod
metadata: {name: ratings-v1, namespace: book, labels: {app: ratings, version: v1}}
spec:
  containers: [{name: ratings, ports: [{name: http, containerPort: 9080}]}]
status: {phase: Running, podIP: 10.244.0.16, conditions: [{type: Ready, status: "True"}]}
