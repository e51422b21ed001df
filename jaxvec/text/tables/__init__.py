"""Tables as corpora, logs and labelled texts. DuckDB parses them, and this package chooses the columns."""
