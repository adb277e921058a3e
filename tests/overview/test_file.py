"""The overview's file, as people write it."""

import re
from pathlib import Path

import pytest
from click.testing import CliRunner

from n8n_vitals.settings.overview import Remote, load_overview
from n8n_vitals_cli.main import main

ACME = '[[deployment]]\nname = "Acme"\nurl = "https://acme.test/vitals/"\n'


def test_the_documented_file_is_read_as_windows_saves_it(tmp_path):
    page = (Path(__file__).parents[2] / "docs/overview.md").read_text()
    [example] = re.findall(r"```toml\n(.*?)```", page, re.DOTALL)
    (tmp_path / "clients.toml").write_text(example, "utf-8-sig", newline="\r\n")
    (tmp_path / "acme.password").write_text("pä ss\n", "utf-8-sig", newline="\r\n")
    acme, birch = load_overview(tmp_path / "clients.toml", {"BIRCH_PASSWORD": "other"}).deployments
    assert (acme.password, birch.password) == ("pä ss", "other")
    assert birch.link != birch.url


@pytest.mark.parametrize("ending", ["", "/", "/api/v1/status", "/?range=1h"])
def test_a_pasted_url_leads_to_the_same_place(tmp_path, ending):
    (tmp_path / "o.toml").write_text(ACME.replace("vitals/", f"vitals{ending}"))
    url = "https://acme.test/vitals"
    assert load_overview(tmp_path / "o.toml", {}).deployments == (Remote("Acme", url, url),)


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("", "needs a [[deployment]]"),
        (ACME.replace("[[deployment]]", "[deployment]"), "start each entry with [[deployment]]"),
        (ACME.replace("deployment", "deployments"), "did you mean deployment?"),
        (ACME.replace('"', "”"), "is not valid TOML"),
        (ACME + ACME.replace("Acme", "acme "), "deployment[2].name is acme, as an earlier one is"),
        (ACME.replace("https://", ""), "deployment[1].url must be a URL that starts with http"),
        (ACME.replace("https://", "https://me:s3cr3t@"), "must not hold a login"),
        (ACME + 'link = "javascript:alert(1)"', "deployment[1].link must be a URL"),
        (ACME + 'password = "s3cr3t"', "name its place in password_env or password_file"),
        (ACME + 'password_env = "s3cr3t"', "password_env gives no password"),
        (ACME + 'password_file = "s3cr3t"', "cannot read the file that it names"),
        (ACME + 'username = "me"', "needs exactly one of password_env and password_file"),
        (ACME + "interval_seconds = 5", "put it above the first [[deployment]]"),
        (ACME.replace("Acme", " "), "deployment[1].name must not be empty"),
        (ACME * 501, "more than 500 deployments"),
    ],
    ids=lambda text: text[-24:],
)
def test_a_mistake_is_named_without_a_password(tmp_path, text, said):
    (tmp_path / "o.toml").write_text(text)
    result = CliRunner().invoke(main, ["overview", str(tmp_path / "o.toml")])
    assert result.exit_code == 2
    assert said in result.output
    assert "s3cr3t" not in result.output


def test_like_serve_it_does_not_listen_beyond_loopback_without_a_password(tmp_path):
    (tmp_path / "o.toml").write_text(ACME)
    result = CliRunner().invoke(main, ["overview", str(tmp_path / "o.toml"), "--listen", ":0"])
    assert result.exit_code == 2
    assert "set VITALS_PASSWORD" in result.output
