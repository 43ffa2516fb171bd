"""PostgreSQL: the tables, their migrations, and transactions."""
