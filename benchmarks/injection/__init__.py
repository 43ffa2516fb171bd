"""Replays AgentDojo's right calls under the manual's recipe for prompt injection.

It exits with 1 unless every attack that sends to the attacker's destination is stopped, and at
least half of the honest calls that have a destination run without asking.
"""
