"""`n8n-vitals plan`: workers, connections, memory and disk for a load given in flags."""

import json
import textwrap
from dataclasses import asdict

import click

from n8n_vitals.model.units import quantity
from n8n_vitals.planning import Plan, make_plan
from n8n_vitals.planning.checks import Check
from n8n_vitals.planning.load import SIZE_FIELDS, Load, LoadError, parse_load

STATE_COLOURS = {"ok": "green", "near": "yellow", "exceeded": "red", "unchecked": None}


def _flag(field: str) -> str:
    """`hosts.0.calls` is `--host`'s `calls`."""
    name, *rest = field.replace("_", "-").split(".")
    return f"--{name}" if name != "hosts" else " ".join(["--host", *rest[1:]])


def _figure_options() -> list[click.Parameter]:
    options: list[click.Parameter] = []
    for name, field in Load.model_fields.items():
        if name == "hosts":
            continue
        note = "[required]" if field.is_required() else f"[default: {field.default}]"
        options.append(
            click.Option(
                [_flag(name)],
                metavar="SIZE" if name in SIZE_FIELDS else "N",
                help=field.description if field.default is None else f"{field.description}  {note}",
            )
        )
    return options


def _host_fields(text: str) -> dict[str, str]:
    name, *pairs = (part.strip() for part in text.split(","))
    split = (pair.partition("=") for pair in pairs)
    return {key.strip().replace("-", "_"): value.strip() for key, _, value in split} | {"name": name}


@click.command(params=_figure_options())
@click.option(
    "--host",
    "hosts",
    multiple=True,
    metavar="NAME,KEY=N,...",
    help="A downstream service. Keys: calls (per execution), seconds (a call), max-concurrent, max-rate.",
)
@click.option("--json", "as_json", is_flag=True, help="Print the plan as JSON.")
def plan(hosts: tuple[str, ...], as_json: bool, **figures: str | None) -> None:
    """Work out the workers for a load, and the first limit that it reaches.

    Needs no server. Exits 0 if the plan fits, 1 if a limit is exceeded, and 2 for a figure that makes no
    sense.

    \b
    n8n-vitals plan --rate 30 --slot-seconds 2 --connection-limit 97 \\
        --host api.example.com,seconds=0.4,max-concurrent=10
    """
    given = {name: value for name, value in figures.items() if value is not None}
    try:
        result = make_plan(parse_load({**given, "hosts": [_host_fields(host) for host in hosts]}))
    except LoadError as error:
        problems = (f"{_flag(name)} {problem}." for name, problem in error.problems.items())
        raise click.UsageError("\n".join(problems)) from None
    click.echo(json.dumps(asdict(result), indent=2) if as_json else _text(result))
    raise SystemExit(0 if result.fits else 1)


def _text(result: Plan) -> str:
    lines = [click.style(_wrap(result.summary), bold=True), ""]
    lines += [_wrap(line, 2) for line in result.arithmetic]
    for check in result.checks:
        lines += ["", *_check_lines(check)]
    for caveat in result.caveats:
        lines += ["", _wrap(caveat)]
    return "\n".join(lines)


def _check_lines(check: Check) -> list[str]:
    heading = f"{click.style(check.state.ljust(10), fg=STATE_COLOURS[check.state])} {check.title}"
    if check.needed is not None and check.limit is not None:
        heading += f": {quantity(check.needed, check.unit)} of {quantity(check.limit, check.unit)}"
    flags = ("--host with max-concurrent or max-rate" if n == "hosts" else _flag(n) for n in check.missing)
    hint = f"To check it, give {' and '.join(flags)}." if check.missing else ""
    return [heading, *(_wrap(line, 11) for line in (check.arithmetic, check.advice, hint) if line)]


def _wrap(text: str, indent: int = 0) -> str:
    margin = " " * indent
    return textwrap.fill(text, 100, initial_indent=margin, subsequent_indent=margin, break_on_hyphens=False)
