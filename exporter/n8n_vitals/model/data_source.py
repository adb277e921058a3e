"""What the dashboard reads. The live monitor and a replayed recording both offer it."""

from typing import Protocol

from n8n_vitals.model.history import History
from n8n_vitals.model.silences import Silences
from n8n_vitals.model.snapshot import Publication
from n8n_vitals.model.timeline import NotFetched, Timeline


class DataSource(Protocol):
    @property
    def is_replay(self) -> bool: ...

    @property
    def name(self) -> str:
        """VITALS_NAME, or empty."""

    @property
    def history(self) -> History: ...

    @property
    def silences(self) -> Silences | None:
        """None in a replay, where nothing can be changed."""

    def now(self) -> float:
        """In a replay, the time of the recording's last report."""

    def latest(self) -> Publication:
        """There is always one: before the first samples, its status is `unknown`."""

    def fetch_execution(self, execution_id: int) -> Timeline | NotFetched:
        """The one question that reaches n8n's database. It is bounded and rate-limited."""
