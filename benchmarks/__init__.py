"""Measurements. Run one with `make bench BENCH=NAME`, on an idle machine."""
