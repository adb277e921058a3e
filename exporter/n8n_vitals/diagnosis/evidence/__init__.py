"""Figures worked out from the window, for the rules to judge and the report to show."""
