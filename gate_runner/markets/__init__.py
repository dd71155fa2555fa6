"""This package models a market: its prices, rates, costs and truth, and the datasets that are made from them."""
