"""The Data page of a task instance."""
