"""Models, options and errors. Nothing here does I/O."""
