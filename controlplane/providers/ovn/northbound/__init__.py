"""The process that keeps `meshctl-ovn`'s rows in the database. Each line in is a `Plan`, and out an `Outcome`."""
