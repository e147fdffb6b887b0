"""The services that exist, and the workloads and endpoints behind them."""
