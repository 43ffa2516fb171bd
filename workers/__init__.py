"""Celery's side of hitl: `hitl worker` and `hitl beat`. Every rule lives in `hitl`."""
