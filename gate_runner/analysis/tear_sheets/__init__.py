"""A *tear sheet*: how well signals rank the returns that follow them. `sheet.py` is the place to start.

`measures.py` gives each date's figures, `tables.py` sums them up, and `plots.py` draws them.
"""
