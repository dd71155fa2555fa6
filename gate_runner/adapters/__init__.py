"""One file for each platform. An adapter moves text in and scores out, and holds no reward arithmetic."""
