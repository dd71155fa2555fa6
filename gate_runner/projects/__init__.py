"""A *project*: a folder for research on a user's own data, which counts every trial and seals the last dates.

`project.py` is the place to start. Only `Project.confirm` and `Project.update` open the sealed file.
"""
