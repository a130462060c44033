"""Columns of Python objects or Arrow data, in types that Parquet keeps."""
