"""The front end for Istio's Gateway, VirtualService and DestinationRule."""
