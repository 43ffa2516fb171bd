"""HTTP's side of hitl: the API and Slack's receiver. Every rule lives in `hitl`."""
