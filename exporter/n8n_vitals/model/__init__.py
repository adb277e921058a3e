"""Frozen values that every other package shares. It imports none of them."""
