"""Research episodes: a model studies a market with tools, then claims how good its strategy will be, or abstains."""
