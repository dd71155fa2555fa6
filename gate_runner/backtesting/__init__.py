"""This package makes track records from a user's strategies, weights or returns, with costs, cash and benchmarks."""
