"""Plans: files that describe a graph of tasks."""
