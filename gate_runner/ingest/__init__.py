"""This package reads users' own panels and rates, as they really save them. What is ambiguous is refused, never
guessed.
"""
