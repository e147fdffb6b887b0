apiVersion: v2
name: meshctl
description: A service mesh that runs Istio's traffic rules and security policies on stock Envoy
type: application
version: 0.2.0
appVersion: 0.2.0
# Native sidecars are on by default from 1.29, and the preStop sleep action from 1.30.
kubeVersion: ">=1.30.0-0"
