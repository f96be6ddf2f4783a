"""What tells a subject from a later one with its id, and what a task belongs to."""

from rtq._store.identity import Identity as Identity
from rtq._store.identity import read as read
from rtq._store.identity import stamp_token as stamp_token
