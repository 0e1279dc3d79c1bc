"""Builds the dashboards' JSON and the Prometheus rules: `python -m dashboards.generate`."""
