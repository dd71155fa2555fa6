"""A factor strategy has a signal, written as an expression; a portfolio that weights it; and a rebalancing period."""
