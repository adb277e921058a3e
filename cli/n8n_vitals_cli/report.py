"""`n8n-vitals report`: how a week went, from history or from a recording."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import click

from n8n_vitals.history import schema
from n8n_vitals.history.reader import UNREADABLE, Reader
from n8n_vitals.history.recording import RecordingError
from n8n_vitals.history.writer import Writer
from n8n_vitals.model.history import History
from n8n_vitals.model.times import parse_duration
from n8n_vitals.outputs.event_log import printable
from n8n_vitals.outputs.period_report import PeriodReport, build_report, formats
from n8n_vitals.outputs.period_report.selection import Selection, SelectionError
from n8n_vitals.outputs.status import iso
from n8n_vitals.replay import open_replay
from n8n_vitals.settings import load_data_dir, load_name, read_environment
from n8n_vitals_cli.compose.inside import ELSEWHERE, added_file, run_inside
from n8n_vitals_cli.options import data_dir_option, env_file_option, parse_time, refusing


def _parse_range(context: click.Context, parameter: click.Parameter, text: str) -> float:
    if not (seconds := parse_duration(text)):
        raise click.BadParameter("give a length of time such as 24h or 7d")
    return seconds


@click.command()
@click.argument("recording", type=click.Path(path_type=Path, readable=False), required=False)
@click.option(
    "--range",
    "seconds",
    default="7d",
    show_default=True,
    callback=_parse_range,
    metavar="LENGTH",
    help="The period.",
)
@click.option(
    "--until", callback=parse_time, metavar="TIME", help="Its end.  [default: the last stored report]"
)
@click.option("--tag", metavar="NAME", help="Only workflows with this tag.")
@click.option("--project", metavar="NAME", help="Only workflows in this project.")
@click.option(
    "--format",
    "form",
    type=click.Choice(["markdown", "json", "csv"]),
    default="markdown",
    show_default=True,
    help="CSV has one row for each workflow.",
)
@click.option("--json", "as_json", is_flag=True, help="The same as --format json.")
@data_dir_option
@env_file_option
def report(
    recording: Path | None,
    seconds: float,
    until: float | None,
    tag: str | None,
    project: str | None,
    form: str,
    as_json: bool,
    data_dir: Path | None,
    env_file: Path | None,
) -> None:
    """Print how the week went: runs, failures, incidents and the nearest limit.

    It reads the history that `serve` keeps, or a RECORDING from `export`.
    """
    with refusing():
        environment = {} if recording else read_environment(env_file)
        name = load_name(environment)
        if recording:
            made = _build(open_replay(recording).history, seconds, until, Selection(tag, project))
        else:
            directory = load_data_dir(environment, data_dir)
            if not (data_dir or (directory / schema.FILE_NAME).is_file()):
                flags = {
                    "range": f"{min(seconds, 999_999_999):.0f}s",
                    "until": until and iso(until),
                    "tag": tag,
                }
                flags |= {"project": project, "format": "json" if as_json else form}
                given = (f"--{flag}={value}" for flag, value in flags.items() if value)
                run_inside(added_file(env_file), ["report", *given])
            with _stored(directory) as history:
                made = _build(history, seconds, until, Selection(tag, project))
    if as_json or form == "json":
        click.echo(formats.as_json(made, name))
    else:
        click.echo(
            formats.as_csv(made) if form == "csv" else formats.as_markdown(made, name=name).encode(), nl=False
        )


def _build(history: History, seconds: float, until: float | None, selection: Selection) -> PeriodReport:
    if (span := history.span()) is None:
        raise RecordingError("The history is still empty")
    first = min(span[0], history.run_log.begins_at() or span[0])
    end = min(until or span[1], span[1])
    if end < first or not (snapshot := history.at(end) or history.at(span[1])):
        raise RecordingError(f"History reaches from {iso(first)} to {iso(span[1])}; choose a later --until")
    try:
        return build_report(history, snapshot, max(first, end - seconds), end, selection)
    except SelectionError as error:
        raise click.UsageError(printable(str(error))) from None


@contextmanager
def _stored(directory: Path) -> Iterator[History]:
    """It only reads, so `serve` may be running."""
    path = directory / schema.FILE_NAME
    if not path.is_file():
        raise RecordingError(
            f"There is no history in {directory}; pass the --data-dir that `serve` uses. {ELSEWHERE}"
        )

    def fail(error: Exception) -> None:
        raise error

    try:
        with closing(schema.open_for_reading(path)) as db:
            db.execute("BEGIN")  # Every figure is then of the same moment.
            yield Reader(Writer(db), 0, fail)
    except schema.NewerFormatError as error:
        raise RecordingError(f"{path} is from a newer n8n-vitals: {error}") from None
    except UNREADABLE as error:
        raise RecordingError(f"Cannot read {path}: {error}") from None
