"""One file for each dataset, and the catalog that names them."""
