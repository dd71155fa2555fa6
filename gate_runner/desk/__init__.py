"""This package holds the episodes of the dataset `desk`, in which a model runs code on raw files."""
