"""Which columns and rows a consumer gets. docs/filters.md says what a filter means."""
