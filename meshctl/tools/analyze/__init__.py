"""What `meshctl analyze` reports, and how it is printed."""
