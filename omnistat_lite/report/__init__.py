"""Draw a summary or a query's result. Import the one format you need: some load matplotlib."""
