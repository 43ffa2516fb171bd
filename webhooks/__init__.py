"""The web process: the API, the inbox and Slack's receiver. The rules themselves are in `hitl`."""
