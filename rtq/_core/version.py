"""This release's number, which workers publish."""

VERSION = "1.1.0"
