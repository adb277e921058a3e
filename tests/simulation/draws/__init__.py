"""Draws a fault that suits a deployment. A draw gives None where the deployment does not suit it."""
