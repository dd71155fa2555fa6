"""This package backtests slot strategies. `plan.py` assembles the plan, and is the place to start.

The plan's frames are sparse, and are keyed by numbers in place of dates and symbols. Each word has one meaning:

- A *cell* is one asset on one row of its market, as a position in the *flat panel*, where markets lie as flat columns.
- A *step* is one strategy in one hidden session, numbered strategy × horizon + session.
- A *book* is one side of a strategy: its long positions, or its short ones. A market-neutral strategy uses both.
- A *lane* is one rank of one book's universe through all the sessions, such as "the second strongest, for the long
  book". Its *owner* is the strategy whose book that is.
- A *stage* is one `with_columns` of the plan.
"""
