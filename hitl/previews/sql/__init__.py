"""Summarises and formats SQL for reviewers, and decides for the policy whether it only reads.

There are two lexers, on purpose. `tokenizer` splits any text as PostgreSQL would, so that all of
it can be shown. `dialects` follows five databases and refuses text that they might read
differently, so that a write is never taken for a read.
"""
