"""Tasks, groups and results, as Python objects, JSONL records and Arrow tables."""
