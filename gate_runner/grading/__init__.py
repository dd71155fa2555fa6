"""From session returns to metrics, gates and a reward.

Every sum is a compiled loop, or runs along an array's contiguous last axis, so its order does not depend on the batch.
"""
