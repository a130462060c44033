"""The operator's jobs: audit, check, doctor, prune, ls and show."""
