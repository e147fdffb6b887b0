"""`meshctl wait`: which objects are meant, and whether each is live."""
