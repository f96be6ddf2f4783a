"""Apps for workers to run. Each adds to the handlers of tests/support/handlers.py."""
