"""The kinds of job that send Slack messages. Most have a Slack channel as their key."""

POST_JOB = "slack_post"
"""The kind of job that sends the next card or digest that waits for a Slack channel."""
UPDATE_DIGESTS_JOB = "slack_digests"
"""Brings the channel's digests up to date."""
BUDGET_JOB = "slack_budget"
"""Posts or updates a budget's card. Its key is the budget's id."""
