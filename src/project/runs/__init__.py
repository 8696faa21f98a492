"""Everything about a run other than the learning itself: its folder, settings, saves and logs."""
