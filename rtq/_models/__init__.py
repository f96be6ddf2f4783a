"""The data that rtq reports about tasks, the fleet and its configuration."""
