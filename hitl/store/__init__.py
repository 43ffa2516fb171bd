"""Access to PostgreSQL.

Other packages open a transaction with `database.Database`, and run statements on the `tables`
through `transaction.Tx`. Prepared statements, pipelining and timeouts stay behind those classes.
"""
