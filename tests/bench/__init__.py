"""The benchmark and the soak test. docs/performance.md gives the method."""
