"""A program is a strategy in Python. It runs in a sandbox, which is only ever sent the past."""
