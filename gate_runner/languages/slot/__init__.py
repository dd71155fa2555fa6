"""The slot language: an entry, an exit, a universe and a sizing. Its grammar, its brief and its engine."""
