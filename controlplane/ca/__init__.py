"""The CA, and who a proxy is."""
