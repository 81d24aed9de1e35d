"""Background jobs and their worker processes."""
