"""Background chores that belong to no workflow."""
