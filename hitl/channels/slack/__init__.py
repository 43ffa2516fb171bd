"""Slack: workers post and update cards, and the receiver takes their clicks."""
