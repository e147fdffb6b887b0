apiVersion: security.istio.io/v1
kind: PeerAuthentication
metadata: {name: ratings}
spec:
  selector: {matchLabels: {app: ratings}}
  portLevelMtls:
    9102: {mode: PERMISSIVE}
