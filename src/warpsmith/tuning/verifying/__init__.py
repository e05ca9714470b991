"""Checking a card's own kernels against the portable ones, for `warpsmith doctor --verify`."""
