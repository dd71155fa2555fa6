"""An audit says whether the best of many backtests is skill or luck. `entry.py` is the place to start.

A *history* is made from a table of returns, from weights or from strategies. The *evidence* for each of its
strategies, and what *luck* gives so many trials, make the *judgement*. That is the *verdict*, unless the data
leaves open a question that would reverse it. The rest describes them.
"""
