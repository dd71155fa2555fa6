"""What a strategy is: its grammar, its parser, its columnar form and its sampler."""
