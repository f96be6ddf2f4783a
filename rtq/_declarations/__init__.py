"""What an app declares to the fleet: its resources, schedules and handlers."""
