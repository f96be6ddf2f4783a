"""The worker's parent process. It talks to Redis and runs no handler code."""
