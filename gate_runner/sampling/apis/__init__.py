"""Each module here speaks one API through its maker's SDK. The rest of sampling sees only chat completions."""
