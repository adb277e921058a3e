"""Figures worked out from readings and baselines, for checks to judge. It reads no verdict."""
