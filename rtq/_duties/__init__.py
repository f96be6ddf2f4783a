"""The background duties of workers and monitors. Each `run` goes on until it is cancelled."""
