"""Building a call: a handler's name, with checked arguments and options."""
