"""Sentences and formats that logs, notifications and every front end share."""
