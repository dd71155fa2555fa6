"""This package adds a model's completions to a file of tasks, in a run that can be killed and resumed."""
