"""What people and their tools ask of a queue, and do to it. The CLI, the console and MCP share it.

It draws nothing. It returns plain data, with secrets hidden, from operations that a link runs.
"""
