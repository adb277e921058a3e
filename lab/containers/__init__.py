"""Real containers for the tests: an engine, images for it, and Compose projects that run on it."""
