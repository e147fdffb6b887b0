"""The provider `meshctl-ovn`. `provider` runs in the server, and `northbound` in a child process that it starts."""
