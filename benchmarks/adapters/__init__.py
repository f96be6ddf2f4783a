"""One module per task queue; trial.py describes the interface."""
