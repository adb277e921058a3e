"""The Prometheus metrics: their catalogue, the counters behind them, and their rendering."""
