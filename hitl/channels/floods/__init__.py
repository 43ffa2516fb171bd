"""Keeps one caller's flood of reviews to a few cards and a digest, in Slack and in mail."""
