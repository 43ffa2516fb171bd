"""Real servers on loopback, for the demo, `hitl dev` and tests. Never for production."""
