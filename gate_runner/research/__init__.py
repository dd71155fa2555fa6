"""In a research episode, a model studies a market with tools, then claims how good its strategy is, or abstains."""
