"""Markets that are made from a seed, with one file for each family."""
