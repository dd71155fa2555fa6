"""A *tear sheet* shows how well signals rank the returns that follow them. `sheet.py` is the place to start.

`tools/study.py` gives each date's figures, `tables.py` sums them up, and `plots.py` draws them.
"""
