"""This release's number, which workers publish."""

VERSION = "2.0.0"
