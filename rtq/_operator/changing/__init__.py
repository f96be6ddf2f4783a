"""Submitting tasks, and changing tasks, queues and breakers."""
