"""What runs in each contender's own processes."""
