"""Turning users' values into stored bytes, and back."""
