"""Background tasks that belong to no workflow."""
