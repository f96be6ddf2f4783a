"""The classes that users hold: thin sync and async shells around the store."""
