"""Operators that Polars cannot compute both exactly and fast, as compiled loops over [row, asset] grids.

Each fills `out`. Any value that is not finite counts as null. Assets are the inner loop, so that it is vectorised.
"""
