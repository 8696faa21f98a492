"""What makes training a run: its directory, its saves, and stopping and resuming it exactly."""
