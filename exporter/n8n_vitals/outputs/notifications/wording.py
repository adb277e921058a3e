"""The text of messages: one for an incident's start or end, or a digest of many."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from n8n_vitals.model.catalogue import FINDING_TITLES
from n8n_vitals.model.history import Incident
from n8n_vitals.model.messages import Message, Notice
from n8n_vitals.model.report import SEVERITY_LEVELS, Report
from n8n_vitals.model.units import counted, duration
from n8n_vitals.outputs.event_log import printable
from n8n_vitals.outputs.silenced import silenced_lead
from n8n_vitals.outputs.status import iso

CONSEQUENCES_SHOWN = 5
LATE_SECONDS = 120
DIGEST_CHARACTERS = 3500
CRITICAL = SEVERITY_LEVELS["critical"]

BLIND = "unknown"
"""In place of a finding's id, for a status that stays unknown."""
_TITLES = FINDING_TITLES | {BLIND: "n8n-vitals cannot tell whether n8n is healthy"}
_DIGEST_ORDER = (
    *("Critical", "Now critical", "Warning", "Critical, now over", "Warning, now over"),
    *("Unknown", "Resolved"),
)


def safe_line(text: str) -> str:
    """A workflow called `@everyone` or `<!channel>` must not wake a whole chat."""
    return printable(text).replace("@", "@\u200b").replace("<!", "<\u200b!")


@dataclass(frozen=True, slots=True)
class Wording:
    name: str = ""
    public_url: str | None = None

    def titled(self, message: Message) -> Message:
        return Message(f"{safe_line(self.name) or 'n8n'}: {message.title}", message.body, message.type)

    def next_message(self, notice: Notice, report: Report) -> Message:
        """The announcement while that is untold, and then the end. `report` is the latest."""
        if not isinstance(incident := notice.about, Incident):
            return self.titled(incident)
        id = incident.finding.id
        lines = _opening(notice, incident, report) if notice.is_untold else _closing(notice, incident, report)
        lines = list(map(safe_line, lines))
        if self.public_url and id == BLIND:
            lines.append(f"{self.public_url}/setup")
        elif self.public_url:
            lines += [
                f"{self.public_url}/incidents/{incident.id}",
                f"Runbook: {self.public_url}/runbooks/{id}",
            ]
        title = f"{_label(notice)}: {_TITLES.get(id, id)}"
        return self.titled(Message(title, "\n".join(lines), _type(notice)))

    def digest(self, notices: Sequence[Notice], report: Report, max_characters: int) -> Message:
        """All that is due of each, the worst first. Where not every one fits, the rest are counted."""
        news = sorted(
            ((_label(notice), notice.incident.finding) for notice in notices if notice.incident),
            key=lambda it: _DIGEST_ORDER.index(it[0]),
        )
        again = {
            notice.incident.finding.incident_key for notice in notices if notice.incident and notice.is_open
        }
        # Each kind of trouble is named before any is named twice, so that a storm hides no other incident.
        seen, turns = Counter[tuple[str, str]](), []
        for label, finding in news:
            seen[label, finding.id] += 1
            turns.append(seen[label, finding.id])
        foot = [safe_line(line) for line in _still(report)]
        foot += [f"{self.public_url}/incidents"] if self.public_url else []
        room = min(max_characters, DIGEST_CHARACTERS) - len("\n".join(foot)) - 250
        lines: dict[int, str] = {}
        for index in sorted(range(len(news)), key=turns.__getitem__):
            label, finding = news[index]
            is_back = label in _DIGEST_ORDER[3:] and finding.incident_key in again
            line = safe_line(f"- {label}{', and since back' * is_back}: {finding.summary}")
            if (room := room - len(line) - 1) < 0 and lines:
                break
            lines[index] = line
        body = [lines[index] for index in sorted(lines)]
        if rest := [label for index, (label, _) in enumerate(news) if index not in lines]:
            body.append(f"And {len(rest)} more: {_tally(rest)}.")
        types = set(map(_type, notices))
        kind = next(kind for kind in ("failure", "warning", "info", "success") if kind in types)
        title = f"{counted(len(news), 'incident')}: {_tally([label for label, _ in news])}"
        return self.titled(Message(title, "\n".join([*body, *foot]), kind))


def _tally(labels: list[str]) -> str:
    words = {"Now critical": "critical", "Critical, now over": "came and went"}
    words["Warning, now over"] = "came and went"
    counts = Counter(words.get(label, label.lower()) for label in labels)
    return ", ".join(f"{count} {word}" for word, count in counts.items())


def _is_over(notice: Notice) -> bool:
    return notice.ending == "resolved"


def _label(notice: Notice) -> str:
    if not notice.is_untold:
        return "Unknown" if notice.ending == "lost" else "Resolved"
    label = "Critical" if notice.level == CRITICAL else "Warning"
    if _is_over(notice):
        return f"{label}, now over"
    return "Now critical" if notice.escalated else label


def _type(notice: Notice) -> str:
    if not notice.is_untold:
        return "info" if notice.ending == "lost" else "success"
    return "failure" if notice.level == CRITICAL and not _is_over(notice) else "warning"


def _opening(notice: Notice, incident: Incident, report: Report) -> list[str]:
    finding = incident.finding
    late = f"This message is late. The incident began at {iso(incident.started_at)}"
    if _is_over(notice):
        return [finding.summary, f"{late}, and has ended."]
    return [
        finding.summary,
        *([f"{late}."] if report.sampled_at - incident.last_seen_at > LATE_SECONDS else []),
        *(f"- {evidence.text}" for evidence in finding.evidence[:3]),
        *(f"As a result: {item.summary}" for item in finding.consequences[:CONSEQUENCES_SHOWN]),
        *([] if finding.id == BLIND else [f"Confidence: {finding.confidence}"]),
        *(f"Do: {step}" for step in finding.do[:2]),
        *(f"Avoid: {step}" for step in finding.avoid[:1]),
    ]


def _closing(notice: Notice, incident: Incident, report: Report) -> list[str]:
    summary = incident.finding.summary
    if notice.ending == "replaced":
        return ["This warning has become critical, and goes on as another alert."]
    if notice.ending == "lost":
        return [f"n8n-vitals can no longer tell whether this goes on: {summary}", *_still(report)]
    lasted = duration((incident.ended_at or incident.last_seen_at) - incident.started_at)
    # A finding also ends when a better explanation takes its place.
    return [f"It lasted {lasted}. At its worst: {summary}", *_still(report)]


def _still(report: Report) -> list[str]:
    if report.status != "ok":
        return [f"The status is still {report.status}: {report.summary}"]
    silenced = silenced_lead(report)
    return [f"A silenced incident is still open: {silenced.summary}"] if silenced else []
