"""This package says whether a track record shows an edge. `decision.decide` is the way in."""
