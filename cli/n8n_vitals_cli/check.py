"""`n8n-vitals check`: watches briefly and prints the report. It stores nothing."""

import logging
import math
import queue
import sys
import time
from collections.abc import Generator
from pathlib import Path

import click

from n8n_vitals import steady_time
from n8n_vitals.collectors import build_collectors
from n8n_vitals.collectors.scheduler import Sampler, close_promptly
from n8n_vitals.diagnosis.assessor import Assessor
from n8n_vitals.model.readings import Sample
from n8n_vitals.model.snapshot import Snapshot
from n8n_vitals.outputs.event_log import printable
from n8n_vitals.outputs.status import status_json
from n8n_vitals.settings import Settings, load_settings, read_environment, unknown_variables
from n8n_vitals.settings.errors import NothingToWatchError
from n8n_vitals_cli.compose.inside import added_file, exec_line, run_inside
from n8n_vitals_cli.options import env_file_option, refusing
from n8n_vitals_cli.process import exit_soon, start_logging
from n8n_vitals_cli.serve import describe
from n8n_vitals_cli.terminal import render

EXIT_CODES = {"ok": 0, "warning": 1, "critical": 2, "unknown": 3}
PROGRESS_SECONDS = 10


class _Check(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        try:
            return super().parse_args(ctx, args)
        except click.UsageError as error:
            # click's own code for a mistyped flag is 2, which here would page someone.
            error.show()
            raise SystemExit(EXIT_CODES["unknown"]) from None


@click.command(cls=_Check)
@click.option("--json", "as_json", is_flag=True, help="Print the JSON of /api/v1/status.")
@click.option(
    "--observe",
    type=click.IntRange(0, 3600),
    default=35,
    show_default=True,
    metavar="SECONDS",
    help="How long to watch. Trends need about 30 s.",
)
@env_file_option
def check(as_json: bool, observe: int, env_file: Path | None) -> None:
    """Watch briefly and print the report.

    Exits with 0 for ok, 1 for warning, 2 for critical and 3 for unknown.
    """
    start_logging(logging.WARNING)
    with refusing(EXIT_CODES["unknown"]):
        environment = read_environment(env_file)
        for warning in unknown_variables(environment):
            click.echo(printable(warning), err=True)
        added, arguments = added_file(env_file), ["check", f"--observe={observe}", *["--json"] * as_json]
        try:
            settings = load_settings(environment)
        except NothingToWatchError:
            run_inside(added, arguments)
            raise
    click.echo(printable(f"Watching {describe(settings)} for {observe:g} s"), err=True)
    try:
        snapshot = _watch(settings, observe)
    except KeyboardInterrupt:
        click.echo("\nInterrupted before a verdict", err=True)
        code = EXIT_CODES["unknown"]
    else:
        click.echo(status_json(snapshot.report) if as_json else render(snapshot.report), nl=False)
        code = EXIT_CODES[snapshot.report.status]
        if added and not any(state.last_success_at for state in snapshot.report.collectors.values()):
            hint = f"A project's hosts have names only inside it. Try `{exec_line(added, arguments)}`"
            click.echo(printable(hint), err=True)
    exit_soon(code)
    raise SystemExit(code)


def _watch(settings: Settings, seconds: float) -> Snapshot:
    assessor, began, shown = Assessor(settings.deployment), time.monotonic(), 0.0
    interval, sources = settings.deployment.interval_seconds, set(settings.deployment.sources)
    heard: set[str] = set()
    rounds = _rounds(settings)
    try:
        while True:
            samples = next(rounds)
            snapshot, elapsed = assessor.assess(samples, steady_time.now()), time.monotonic() - began
            heard.update(sample.source for sample in samples)
            # A source that hangs is given the time to fail, so that the report can say how.
            patient = heard < sources and elapsed < seconds + 15
            if (elapsed + interval * 0.25 >= seconds and not patient) or _is_set_up_wrongly(
                samples, snapshot
            ):
                return snapshot
            if sys.stderr.isatty():
                click.echo(
                    f"\r\x1b[K{math.floor(elapsed)} of {seconds:g} s: {snapshot.report.status}",
                    nl=False,
                    err=True,
                )
            elif elapsed - shown >= PROGRESS_SECONDS:
                click.echo(f"{math.floor(elapsed)} of {seconds:g} s", err=True)
                shown = elapsed
    finally:
        rounds.close()
        if sys.stderr.isatty():
            click.echo("\r\x1b[K", nl=False, err=True)


def _is_set_up_wrongly(samples: tuple[Sample, ...], snapshot: Snapshot) -> bool:
    """No source has ever answered and each refuses outright, so watching on would add nothing."""
    refusing_sources = {
        s.source for s in samples if s.failure and s.failure.kind in ("unreachable", "auth", "missing")
    }
    never_answered = all(state.last_success_at is None for state in snapshot.report.collectors.values())
    return never_answered and refusing_sources >= set(snapshot.deployment.sources)


def _rounds(settings: Settings) -> Generator[tuple[Sample, ...], None, None]:
    rounds = queue.SimpleQueue[tuple[Sample, ...]]()
    collectors = build_collectors(settings)
    sampler = Sampler(collectors.runners, settings.deployment.interval_seconds, rounds.put)
    sampler.start()
    try:
        while True:
            yield rounds.get()
    finally:
        sampler.stop()
        close_promptly(collectors.close)
