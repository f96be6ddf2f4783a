"""Recognising an upstream's outage in the exceptions of HTTP clients and SDKs."""
