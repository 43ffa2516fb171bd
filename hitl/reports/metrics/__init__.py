"""Prometheus metrics. Beat adds audit events to running totals, and `/metrics` reads them."""
