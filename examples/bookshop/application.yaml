# The bookshop: productpage calls details and reviews, and reviews v2 and v3 call ratings.
# The meshctl image holds the application: put its name in each `image`, as docs/getting-started/tutorial.md does.
# It does not act on SIGTERM, hence the short grace periods. Its pods meet the Pod Security level `restricted`.
apiVersion: v1
kind: ServiceAccount
metadata: {name: productpage}
---
apiVersion: v1
kind: Service
metadata: {name: productpage}
spec:
  selector: {app: productpage}
  ports: [{name: http, port: 9080}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: productpage-v1}
spec:
  selector:
    matchLabels: {app: productpage, version: v1}
  template:
    metadata:
      labels: {app: productpage, version: v1}
    spec:
      serviceAccountName: productpage
      terminationGracePeriodSeconds: 10
      securityContext: {runAsNonRoot: true, seccompProfile: {type: RuntimeDefault}}
      containers:
        - name: productpage
          image: MESHCTL_IMAGE
          command: [python, -m, meshctl.demo.bookshop, productpage, v1]
          readinessProbe: {tcpSocket: {port: 9080}, periodSeconds: 2}
          securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: details}
---
apiVersion: v1
kind: Service
metadata: {name: details}
spec:
  selector: {app: details}
  ports: [{name: http, port: 9080}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: details-v1}
spec:
  selector:
    matchLabels: {app: details, version: v1}
  template:
    metadata:
      labels: {app: details, version: v1}
    spec:
      serviceAccountName: details
      terminationGracePeriodSeconds: 10
      securityContext: {runAsNonRoot: true, seccompProfile: {type: RuntimeDefault}}
      containers:
        - name: details
          image: MESHCTL_IMAGE
          command: [python, -m, meshctl.demo.bookshop, details, v1]
          readinessProbe: {tcpSocket: {port: 9080}, periodSeconds: 2}
          securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: reviews}
---
apiVersion: v1
kind: Service
metadata: {name: reviews}
spec:
  selector: {app: reviews}
  ports: [{name: http, port: 9080}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: reviews-v1}
spec:
  selector:
    matchLabels: {app: reviews, version: v1}
  template:
    metadata:
      labels: {app: reviews, version: v1}
    spec:
      serviceAccountName: reviews
      terminationGracePeriodSeconds: 10
      securityContext: {runAsNonRoot: true, seccompProfile: {type: RuntimeDefault}}
      containers:
        - name: reviews
          image: MESHCTL_IMAGE
          command: [python, -m, meshctl.demo.bookshop, reviews, v1]
          readinessProbe: {tcpSocket: {port: 9080}, periodSeconds: 2}
          securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: reviews-v2}
spec:
  selector:
    matchLabels: {app: reviews, version: v2}
  template:
    metadata:
      labels: {app: reviews, version: v2}
    spec:
      serviceAccountName: reviews
      terminationGracePeriodSeconds: 10
      securityContext: {runAsNonRoot: true, seccompProfile: {type: RuntimeDefault}}
      containers:
        - name: reviews
          image: MESHCTL_IMAGE
          command: [python, -m, meshctl.demo.bookshop, reviews, v2]
          readinessProbe: {tcpSocket: {port: 9080}, periodSeconds: 2}
          securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: reviews-v3}
spec:
  selector:
    matchLabels: {app: reviews, version: v3}
  template:
    metadata:
      labels: {app: reviews, version: v3}
    spec:
      serviceAccountName: reviews
      terminationGracePeriodSeconds: 10
      securityContext: {runAsNonRoot: true, seccompProfile: {type: RuntimeDefault}}
      containers:
        - name: reviews
          image: MESHCTL_IMAGE
          command: [python, -m, meshctl.demo.bookshop, reviews, v3]
          readinessProbe: {tcpSocket: {port: 9080}, periodSeconds: 2}
          securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: ratings}
---
apiVersion: v1
kind: Service
metadata: {name: ratings}
spec:
  selector: {app: ratings}
  ports: [{name: http, port: 9080}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: ratings-v1}
spec:
  selector:
    matchLabels: {app: ratings, version: v1}
  template:
    metadata:
      labels: {app: ratings, version: v1}
    spec:
      serviceAccountName: ratings
      terminationGracePeriodSeconds: 10
      securityContext: {runAsNonRoot: true, seccompProfile: {type: RuntimeDefault}}
      containers:
        - name: ratings
          image: MESHCTL_IMAGE
          command: [python, -m, meshctl.demo.bookshop, ratings, v1]
          readinessProbe: {tcpSocket: {port: 9080}, periodSeconds: 2}
          securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
