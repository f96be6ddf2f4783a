"""The child process of a worker. It imports the app and runs attempts, and never talks to Redis."""
