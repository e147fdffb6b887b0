apiVersion: networking.istio.io/v1
kind: VirtualService
metadata: {name: ratings}
spec:
  hosts: [ratings]
  http:
    - match:
        - headers: {end-user: {exact: tester}}
      fault:
        delay: {fixedDelay: 5s, percentage: {value: 100}}
        abort: {httpStatus: 503, percentage: {value: 20}}
      route:
        - destination: {host: ratings}
    - route:
        - destination: {host: ratings}
