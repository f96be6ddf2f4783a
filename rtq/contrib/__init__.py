"""Integrations with other libraries. Each is an extra, and `import rtq` loads none of them."""
