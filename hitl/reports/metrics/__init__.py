"""`/metrics`. Beat adds audit events to running totals, and a scrape reads those."""
