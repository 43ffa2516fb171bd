"""The Celery code behind `hitl worker` and `hitl beat`. The logic is in the `hitl` package."""
