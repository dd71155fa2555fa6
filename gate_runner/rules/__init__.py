"""Rule sets, as data: the named ones, and users' overrides of them."""
