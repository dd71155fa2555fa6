"""A *project* is a folder for research on a user's own data, which counts every trial and seals the last dates.

`project.py` is the place to start. Only its `confirm`, `update` and `state` open the sealed file.
"""
