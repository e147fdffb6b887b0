"""What `meshctl check` tests. A check yields findings, and says what to do about each that is not good."""
