"""Cleans up after a parent that could not: reads what it owns on stdin, and removes it all at end of file.

Run as a script by `lab.processes`. The pipe closes however the parent ends, `kill -9` included.
"""

import json
import shutil
import sys
from contextlib import suppress

import psutil


def end_tree(process: psutil.Process, stop_signal: int, grace_seconds: float = 5) -> None:
    """Signals a process, frozen or not, and kills whatever is left of it and its children after a grace."""
    family = [process]
    with suppress(psutil.NoSuchProcess):
        family += process.children(recursive=True)
        process.send_signal(stop_signal)
    for member in family:
        with suppress(psutil.NoSuchProcess):
            member.resume()
    with suppress(psutil.TimeoutExpired):
        process.wait(grace_seconds)
    for member in family:
        with suppress(psutil.NoSuchProcess):
            member.kill()


def main() -> None:
    processes: list[tuple[psutil.Process, int]] = []
    folders: list[str] = []
    for line in sys.stdin:
        entry = json.loads(line)
        if "folder" in entry:
            folders.append(entry["folder"])
        else:
            with suppress(psutil.NoSuchProcess):
                processes.append((psutil.Process(entry["pid"]), entry["signal"]))
    for process, stop_signal in reversed(processes):
        if process.is_running():  # False also when the id has since gone to another process.
            end_tree(process, stop_signal)
    for folder in folders:
        shutil.rmtree(folder, ignore_errors=True)


if __name__ == "__main__":
    main()
