"""What the rest runs on: plans, threads and forks, compiled kernels, progress bars and files."""
