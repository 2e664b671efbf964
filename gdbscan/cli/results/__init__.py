"""What a result becomes: `columns` for the table, a `summary`, `pictures` and saved `models`."""
