"""`n8n-vitals export`: a stretch of history as a file."""

from pathlib import Path

import click

from n8n_vitals.history.export import export as write_recording
from n8n_vitals.history.schema import FILE_NAME
from n8n_vitals.model.units import counted
from n8n_vitals.outputs.status import iso
from n8n_vitals.settings import SettingsError, load_data_dir, read_environment
from n8n_vitals_cli.compose.inside import added_file, exec_line
from n8n_vitals_cli.options import data_dir_option, env_file_option, parse_time, refusing


@click.command()
@click.option(
    "-o",
    "--output",
    type=click.Path(path_type=Path, readable=False),
    default="n8n-vitals.jsonl.gz",
    show_default=True,
    metavar="FILE",
    help="The recording to write.",
)
@click.option(
    "--since", callback=parse_time, metavar="TIME", help="Start.  [default: two hours before the end]"
)
@click.option("--until", callback=parse_time, metavar="TIME", help="End.  [default: the last stored report]")
@click.option("--mask", is_flag=True, help="Replace the names of workflows, nodes, hosts, users and clients.")
@data_dir_option
@env_file_option
def export(
    output: Path,
    since: float | None,
    until: float | None,
    mask: bool,
    data_dir: Path | None,
    env_file: Path | None,
) -> None:
    """Write a stretch of history to a file, for `replay`.

    TIME is a time ago (30m, 6h, 2d) or a time such as 2027-01-31T18:00, in UTC unless it has an offset.
    """
    if since is not None and until is not None and since > until:
        raise click.UsageError("--since must come before --until")
    with refusing():
        directory = load_data_dir(read_environment(env_file), data_dir)
        if not (data_dir or (directory / FILE_NAME).is_file()) and (added := added_file(env_file)):
            inside = exec_line(added, ["export", "--output=/data/recording.jsonl.gz"])
            raise SettingsError(
                f"This project's history is in its container. Run `{inside}` with your flags, and fetch that "
                "file with `docker cp`"
            )
        stretch = write_recording(directory, output, since, until, mask=mask)
    names = (
        "Names are masked." if mask else "It holds names of workflows, hosts and users; --mask replaces them."
    )
    span = f"{iso(stretch.start)} to {iso(stretch.end)}"
    click.echo(f"Wrote {counted(stretch.reports, 'report')}, {span}, to {output}. {names}", err=True)
