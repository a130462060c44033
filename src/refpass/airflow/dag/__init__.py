"""What refpass adds to a DAG while it is parsed, and what it reads from the DAG's structure."""
