"""A whole deployment on this machine: what `hitl demo` and `hitl dev` share."""
