"""What an attempt sends while it runs, how it ends, and what it hands to the next attempt."""
