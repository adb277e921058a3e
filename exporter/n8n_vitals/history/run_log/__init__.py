"""The part of history that is about single runs. It outlives n8n's pruning and the thinning of samples."""
