"""A slot strategy has an entry, an exit, a universe and a sizing. This package holds its grammar, brief and engine."""
