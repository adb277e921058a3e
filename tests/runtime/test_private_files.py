"""What we write with a secret or a user's names in it is private, also where the file was there before."""

import os
import shutil
import stat
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest
from click.testing import CliRunner

from lab.processes import wait_for
from n8n_vitals.history import schema
from n8n_vitals.history.recording import read_recording
from n8n_vitals.private_files import keep_database_private, write_privately
from n8n_vitals.settings.env_file import read_env_file
from n8n_vitals_cli.main import main
from tests.ops.compose_projects import OVERRIDE, copy_of, init

ROOT = Path(__file__).parents[2]


@pytest.fixture(autouse=True)
def usual_umask():
    before = os.umask(0o022)
    yield
    os.umask(before)


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


@pytest.mark.servers
def test_init_makes_a_readable_file_private(tmp_path):
    folder = copy_of("sqlite", tmp_path)
    assert (init(folder).exit_code, mode(folder / OVERRIDE)) == (0, 0o600)
    first = (folder / OVERRIDE).read_text()
    (folder / OVERRIDE).write_text(first + "# a longer file\n" * 100)
    (folder / OVERRIDE).chmod(0o644)

    assert (init(folder, "--force").exit_code, mode(folder / OVERRIDE)) == (0, 0o600)
    assert (folder / OVERRIDE).read_text() == first


def test_history_and_recordings_are_private_in_a_folder_that_is_not(start, nowhere, tmp_path):
    data, output = tmp_path / "data", tmp_path / "out.jsonl.gz"
    data.mkdir(0o755)
    export = ["export", "--data-dir", str(data), "-o", str(output)]

    for _ in ("new files", "readable files that a killed process left"):
        server = start("serve", "--data-dir", data, environment=nowhere)
        wait_for(lambda: CliRunner().invoke(main, export).exit_code == 0, "a stored report")
        server.kill()

        written = [path for path in (output, *data.iterdir()) if path.stat().st_size]
        assert data / f"{schema.FILE_NAME}-wal" in written
        assert {path.name: mode(path) for path in written} == {path.name: 0o600 for path in written}
        assert read_recording(output).reports
        for path in written:
            path.chmod(0o644)


def test_making_a_database_private_keeps_this_processs_lock_on_it(tmp_path):
    path = tmp_path / schema.FILE_NAME
    other = f"import sqlite3; sqlite3.connect({str(path)!r}, timeout=0).execute('PRAGMA journal_mode=DELETE')"
    with closing(schema.open_for_writing(path)):
        keep_database_private(path)
        done = subprocess.run([sys.executable, "-c", other], capture_output=True, text=True, check=False)
    assert "locked" in done.stderr


def test_a_link_is_followed_and_a_pipe_is_left_as_it_is(tmp_path):
    (tmp_path / "real").write_text("an older and longer text")
    (tmp_path / "link").symlink_to("real")
    os.mkfifo(tmp_path / "pipe", 0o644)

    with os.fdopen(os.open(tmp_path / "pipe", os.O_RDONLY | os.O_NONBLOCK), "rb") as pipe:
        for name in ("link", "pipe"):
            with write_privately(tmp_path / name) as file:
                file.write(b"new")
        assert (pipe.read(), mode(tmp_path / "pipe")) == (b"new", 0o644)
    assert ((tmp_path / "real").read_text(), mode(tmp_path / "real")) == ("new", 0o600)


def test_a_readable_copy_of_the_example_env_file_is_filled_in_and_made_private(tmp_path):
    script = Path(shutil.copytree(ROOT / "deploy/compose", tmp_path / "deploy/compose"), "new-env.sh")
    example = Path(shutil.copy(ROOT / ".env.example", tmp_path)).read_text()
    edited = example.replace("KEY=\n", "KEY=bWluZQ==\n").replace("TOKEN=\n", 'TOKEN=""\n')
    (tmp_path / ".env").write_text(edited, newline="\r\n")

    subprocess.run(["sh", script], check=True, capture_output=True)

    secrets = read_env_file(tmp_path / ".env")
    assert (mode(tmp_path / ".env"), secrets.pop("N8N_ENCRYPTION_KEY")) == (0o600, "bWluZQ==")
    assert set(map(len, secrets.values())) == {48}
