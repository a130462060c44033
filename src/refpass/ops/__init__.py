"""The operator's jobs: audit, doctor, prune, ls and show."""
