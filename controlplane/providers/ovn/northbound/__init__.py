"""The process that writes `meshctl-ovn`'s rows. It reads an `OvnPlan` a line, and writes an `OvnOutcome` a line."""
