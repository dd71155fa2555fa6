"""This package has the rule sets, the evaluator, the environment that joins them to a dataset, and their records."""
