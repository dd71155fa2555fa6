"""This package holds the strategy languages and what they share: finding an answer, and reading its JSON strictly."""
