"""Reviews: the approvals and resolutions that people are asked for, and their answers."""
