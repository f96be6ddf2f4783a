"""Explaining why a task or a run is where it is."""
