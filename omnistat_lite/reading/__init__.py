"""For every reader: which job is meant, and a VictoriaMetrics that holds it."""
