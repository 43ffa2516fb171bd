"""The kinds of job that post in Slack. A job's key is a channel, unless it says otherwise."""

POST_JOB = "slack_post"
"""Makes the channel's next post."""
UPDATE_DIGESTS_JOB = "slack_digests"
"""Brings the channel's digests up to date."""
BUDGET_JOB = "slack_budget"
"""Posts or updates a budget's card. Its key is the budget's id."""
