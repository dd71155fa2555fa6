"""The factor language: a signal, written as an expression; a portfolio that weights it; and how often to rebalance."""
