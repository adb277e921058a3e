"""The recent samples, as the rest of the diagnosis wants to see them. Nothing here is remembered."""
