"""Running `score` and `baselines` on Dask distributed, as Parquet parts that a rerun can skip."""
