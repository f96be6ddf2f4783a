"""The routes, in a module for each kind of subject."""
