"""This package holds what a model can call while it does research, and the session in which it does so."""
