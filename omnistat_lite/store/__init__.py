"""Finds, runs, fills and queries VictoriaMetrics."""
