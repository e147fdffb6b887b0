"""`meshctl check`: tests of an installation. A check yields results, with a hint for each that is not good."""
