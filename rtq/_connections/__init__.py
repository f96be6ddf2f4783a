"""Reaching Redis: addresses, sockets, failover, and calls into the Lua."""
