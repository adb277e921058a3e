"""`n8n-vitals notify-test`: a test message to each receiver, and how each answered."""

import secrets
from pathlib import Path

import click

from n8n_vitals.model.messages import Message
from n8n_vitals.outputs.event_log import printable
from n8n_vitals.outputs.notifications.answers import Answer
from n8n_vitals.outputs.notifications.heartbeat import Heartbeat
from n8n_vitals.outputs.notifications.receivers import Receiver, load_receivers
from n8n_vitals.outputs.notifications.wording import Wording
from n8n_vitals.settings import SettingsError, load_settings, read_environment, unknown_variables
from n8n_vitals.settings.errors import NothingToWatchError
from n8n_vitals_cli.compose.inside import added_file, run_inside
from n8n_vitals_cli.options import env_file_option, refusing

TEXT = "Someone ran n8n-vitals notify-test. This is only a test, and there is nothing to do."


@click.command("notify-test")
@env_file_option
def notify_test(env_file: Path | None) -> None:
    """Send a test message to each receiver, and say how each answered.

    An on-call service gets a warning that is resolved at once. VITALS_HEARTBEAT_URL is requested too.
    The exit code is 1 if any of them fails.
    """
    with refusing():
        environment = read_environment(env_file)
        for warning in unknown_variables(environment):
            click.echo(warning, err=True)
        try:
            settings = load_settings(environment)
        except NothingToWatchError:
            run_inside(added_file(env_file), ["notify-test"])
            raise
        receivers = load_receivers(settings)
        if not (receivers or settings.heartbeat_url):
            raise SettingsError("There is nobody to send to: set VITALS_NOTIFY_URLS")
    results = [_show(it.name, it.setting, _test(it, Wording(settings.name))) for it in receivers]
    if settings.heartbeat_url:
        heartbeat = Heartbeat(settings.heartbeat_url)
        results.append(_show(heartbeat.health.name, heartbeat.health.setting, heartbeat.request()))
    raise SystemExit(0 if all(results) else 1)


def _test(receiver: Receiver, wording: Wording) -> Answer:
    key, is_pager = f"n8n-test-{secrets.token_hex(4)}", receiver.manner.is_pager
    answer = receiver.send(wording.titled(Message("Test", TEXT, "warning" if is_pager else "info")), key)
    if answer.problem or not is_pager:
        return answer
    answer = receiver.send(wording.titled(Message("Resolved: Test", TEXT, "success")), key)
    return (
        Answer(f"opened the test alert, but did not resolve it: it {answer.problem}")
        if answer.problem
        else answer
    )


def _show(name: str, setting: str, answer: Answer) -> bool:
    if answer.problem:
        wait = f", and asks to wait {answer.retry_after_seconds:.0f} s" if answer.retry_after_seconds else ""
        click.echo(printable(f"FAILED  {name} {answer.problem}{wait}. Check {setting}."))
    else:
        click.echo(
            printable(f"OK      {name} accepted it{f' with {answer.status}' if answer.status else ''}.")
        )
    return answer.problem is None
