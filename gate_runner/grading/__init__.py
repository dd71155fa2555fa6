"""From session returns to metrics, gates and a reward.

Every sum runs along the last axis of a contiguous array, where NumPy's order does not depend on the batch.
"""
