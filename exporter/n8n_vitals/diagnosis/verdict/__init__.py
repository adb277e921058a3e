"""From detections to one verdict: the lever, what explains what, and the scaling signal."""
