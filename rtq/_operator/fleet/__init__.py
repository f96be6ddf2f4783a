"""Reading the fleet: its queues, resources, handlers, schedules and memory."""
