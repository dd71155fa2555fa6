"""The rest of the package runs on these modules: plans, threads and forks, kernels, progress bars and files."""
