"""The benchmark and the soak test. docs/operations/performance.md gives the method."""
