# `meshctl install` reads this list too, and applies nothing else of this file.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - namespace.yaml
  - crds.yaml
  - rbac.yaml
  - control-plane.yaml
  - webhook.yaml
  - gateway.yaml
