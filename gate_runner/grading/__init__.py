"""This package turns a track record into metrics, gates and a reward. Nothing here knows an engine.

Every sum is a compiled loop, or runs along an array's contiguous last axis, so its order does not depend on the batch.
"""
