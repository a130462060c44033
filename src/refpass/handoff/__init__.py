"""What a task's result and arguments become."""
