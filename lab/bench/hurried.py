"""`n8n-vitals`, with the reading that it spreads over its first ten minutes done in its first two.

Memory is only at its steady level once the definitions and the stored past of all workflows are read, so the
benchmark lets it take more at a time. Nothing else differs.
"""

from n8n_vitals.collectors.tables import backfill, workflows
from n8n_vitals.model.readings import SLOW_INTERVALS_SECONDS
from n8n_vitals_cli.main import main

if __name__ == "__main__":
    SLOW_INTERVALS_SECONDS["workflows"] = 10
    workflows.DEFINITIONS_A_READING = 5000
    backfill.WORKFLOWS_A_READING = 250
    main()
