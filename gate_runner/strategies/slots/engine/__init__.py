"""The backtest: one lazy frame of strategies × dates × assets, with a compiled position scan inside it."""
