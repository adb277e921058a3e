"""Reduces payloads and workflow definitions to names, types, times, codes and hosts. No I/O."""
