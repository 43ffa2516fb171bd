"""How each contender is started, filled and weighed."""
