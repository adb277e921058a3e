"""Whatever a recording holds, it opens or is refused in one line, in bounded memory."""

import gzip
import json
import random
import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from n8n_vitals.history import recording
from n8n_vitals.history.recording import RecordingError, read_recording
from n8n_vitals.replay import open_replay
from tests.runtime.builders import FORMATS, leaves

GOOD = gzip.decompress((FORMATS / "recording-2.jsonl.gz").read_bytes())
HEADER = GOOD[: GOOD.index(b"\n") + 1]
SAMPLE = b'{"sample":{"collector":"c","source":"redis","at":1,"reading":{"kind":"queue","queues":[%s{}]}}}\n'
MEMORY_CAP_BYTES = 400_000_000

OPEN_UNDER_A_CAP = f"""
import pathlib, resource, sys
resource.setrlimit(resource.RLIMIT_DATA, ({MEMORY_CAP_BYTES}, {MEMORY_CAP_BYTES}))
from n8n_vitals.replay import RecordingError, open_replay
for name in sys.argv[1:]:
    try:
        open_replay(pathlib.Path(name))
        print("opened")
    except RecordingError as error:
        print(error)
"""


def workflows(item, count):
    return b'{"workflows":{"workflows":[%s%s]}}\n' % ((item + b",") * (count - 1), item)


@pytest.mark.long
def test_a_small_file_that_expands_is_refused_under_a_memory_cap(tmp_path):
    # Random bytes make the file large enough that its ratio alone does not give it away.
    padding = b'{"unknown":"%s"}\n' % random.Random(1).randbytes(200_000).hex().encode()
    many = b",".join(b'{"id":"%d"}' % n for n in range(recording.MAX_WORKFLOWS + 1))
    cases = [
        (workflows(b"0", 2_000_000), "times its size"),
        (b"\n" * 20_000_000, "times its size"),
        (padding + workflows(b"0", 15_500_000), "1,500,000 values"),
        (padding + workflows(b"{}", 1_000_000), "200,000 objects"),
        (padding + workflows(b"0", recording.MAX_VALUES - 9), "damaged at line 3: workflows.workflows.0"),
        (padding + b'{"unknown":"%s"}\n' % (b"x" * 33_000_000), "32 MB"),
        (padding + b'{"unknown":"%s"}\n' % (b"x" * 31_000_000), "holds no report"),
        (padding + SAMPLE % (b"{}," * 5000) * 1000, "200,000 objects"),
        (padding + b'{"workflows":{"workflows":[%s]}}\n' % many, "100,000 workflows"),
        (GOOD[len(HEADER) :], "opened"),
    ]
    for n, (content, _) in enumerate(cases):
        (tmp_path / str(n)).write_bytes(gzip.compress(HEADER + content, 6))

    files = [tmp_path / str(n) for n in range(len(cases))]
    done = subprocess.run([sys.executable, "-c", OPEN_UNDER_A_CAP, *files], capture_output=True, text=True)

    assert done.stderr == ""
    for said, (_, expected) in zip(done.stdout.splitlines(), cases, strict=True):
        assert expected in said


@pytest.mark.parametrize(
    "content",
    [GOOD + b"\n", GOOD.rstrip(), GOOD.replace(b"\n", b"\r\n \r\n"), b"\xef\xbb\xbf" + GOOD],
    ids=["blank last line", "no last newline", "CRLF and blank lines", "byte order mark"],
)
def test_a_recording_that_went_through_an_editor_reads_the_same(tmp_path, content):
    (tmp_path / "file").write_bytes(gzip.compress(content))
    assert read_recording(tmp_path / "file") == read_recording(FORMATS / "recording-2.jsonl.gz")


def opens_or_is_refused(path, packed):
    path.write_bytes(packed)
    try:
        source = open_replay(path)
    except RecordingError as error:
        assert "\n" not in str(error)
        assert len(str(error)) < 600
    else:
        now = source.now()
        assert json.loads(source.latest().status_json)["status"]
        assert source.history.workflow_totals(now - 900, now).end <= now + 0.001
        assert source.history.at(now)


LINES = [json.loads(line) for line in GOOD.splitlines()]
PLACES = sorted({place[:depth] for place in leaves(LINES) for depth in range(2, len(place) + 1)}, key=str)
ODD = [
    None,
    True,
    -1,
    0,
    15,
    2**63,
    10**400,
    1e308,
    float("nan"),
    float("-inf"),
    "",
    "a\nb",
    "\ud800",
    [],
    {},
]


@settings(derandomize=True, deadline=None, database=None, max_examples=200)
@given(st.lists(st.tuples(st.sampled_from(PLACES), st.sampled_from(ODD)), min_size=1, max_size=2))
def test_an_odd_value_anywhere_opens_or_is_refused(tmp_path_factory, changes):
    lines = json.loads(json.dumps(LINES))
    for (*parents, key), value in sorted(changes, key=lambda change: -len(change[0])):
        holder = lines
        for parent in parents:
            holder = holder[parent]
        holder[key] = value
    content = "\n".join(map(json.dumps, lines)).encode()
    opens_or_is_refused(tmp_path_factory.getbasetemp() / "odd.gz", gzip.compress(content, 1))


@settings(derandomize=True, deadline=None, database=None, max_examples=60)
@given(st.randoms(use_true_random=False), st.sampled_from(["lines", "text", "gzip"]))
def test_damage_anywhere_opens_or_is_refused(tmp_path_factory, rng, level):
    def damaged(parts):
        first, second = sorted(rng.randrange(len(parts)) for _ in range(2))
        return rng.choice([parts[:first], parts[:first] + parts[second:], parts[:second] + parts[first:]])

    content = b"".join(damaged(GOOD.splitlines(keepends=True))) if level == "lines" else GOOD
    packed = gzip.compress(damaged(content) if level == "text" else content, 1, mtime=0)
    opens_or_is_refused(
        tmp_path_factory.getbasetemp() / "damaged.gz", damaged(packed) if level == "gzip" else packed
    )
