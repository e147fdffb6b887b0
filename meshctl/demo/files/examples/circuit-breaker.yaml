# One request at a time may be with details, and one more may wait. The rest are refused at once.
apiVersion: networking.istio.io/v1
kind: DestinationRule
metadata:
  name: details
  namespace: book
spec:
  host: details
  trafficPolicy:
    connectionPool:
      tcp: {maxConnections: 1}
      http: {http1MaxPendingRequests: 1}
