"""Prices, rates and the datasets made from them."""
