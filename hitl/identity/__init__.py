"""Who is calling, and who is in each group today."""
