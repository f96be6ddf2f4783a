"""`rtq mcp`: the operator layer as tools for an assistant."""
