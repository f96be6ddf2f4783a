"""How an attempt ends, and what it hands to the next attempt."""
