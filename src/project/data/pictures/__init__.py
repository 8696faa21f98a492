"""From one file to its pixels and its identity."""
