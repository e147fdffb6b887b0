# `meshctl install --with node` reads this list too, and applies nothing else of this file.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - proxy.yaml
