"""What a run shows and records as it trains: lines, rows, curves and plots."""
