"""What `meshctl describe` says. Values come from the compiler's queries; only their wording and sources are added."""
