"""Finding and reading tasks."""
