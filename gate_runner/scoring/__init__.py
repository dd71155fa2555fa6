"""Rule sets, the evaluator, the environment that joins them to a dataset, and the records that it reads and writes."""
