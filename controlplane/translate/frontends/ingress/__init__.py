"""The front end for Ingress. The mesh's gateway gets route sets and listeners from it, and HAProxy a load balancer."""
