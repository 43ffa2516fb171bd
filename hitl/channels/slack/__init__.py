"""The Slack channel. Workers post and update cards, and the web process receives the clicks."""
