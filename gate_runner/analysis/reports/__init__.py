"""This package compares models from their results. `build.py` is the place to start."""
