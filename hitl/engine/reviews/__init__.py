"""Applies reviewers' answers, and reminds, escalates or expires when there is none."""
