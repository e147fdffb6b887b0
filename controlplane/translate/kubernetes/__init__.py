"""What Services, EndpointSlices and Pods mean."""
