"""Each platform has its own file. An adapter moves text in and scores out, and holds no reward arithmetic."""
