"""`rtq monitor`: the reaper, metrics and notifications, with no handler code."""
