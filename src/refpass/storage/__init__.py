"""URIs, names, and atomic, verified reads and writes over fsspec."""
