"""The collectors' caps.

They are copied so that the simulator also runs against another version. A test keeps them equal.
"""

MAX_TRACES = 24
MAX_FINISHED = 100
MAX_RUNNING = 100
NEW_AT_EACH_END = 20
MAX_OPEN = 5000
MAX_ACTIVE_JOBS = 500
EDGE_JOBS = 8

WORKFLOWS_A_READING = 100
TRACES = 24
STEPS_BACK_SECONDS = (20, 40, 60, 120, 240, 480, 960, 1920, 3600, 4 * 3600, 86_400, 3 * 86_400, 7 * 86_400)
RECENT_STARTS = 50
HOURS = 14 * 24
