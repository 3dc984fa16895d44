"""No key in a URI reaches a file or a message. test_object_storage.py uses keys against a real server."""

import tempfile
from pathlib import Path

import pytest
from helpers import refused
from hypothesis import given
from hypothesis import strategies as st

from mcdist.cli import job, main
from mcdist.io.locations import Location
from mcdist.secrets import without_secrets

NOWHERE = "endpoint_override=127.0.0.1:9&scheme=http&region=none"
URIS = [
    "nofs://id:HUSH@bucket/a.csv",
    "nofs://id:HUSH/HUSH@HUSH%,=HUSH@bucket/a.csv",
    "NOFS://id:HUSH@bucket/a.csv",
    "nofs://box@account/a.csv?sv=1&sig=HUSH%2BHUSH=&se=2",
    "nofs://box@account/a.csv?client_secret=HUSH~HUSH",
    f"s3://bucket/a.csv?{NOWHERE}&session_token=HUSH",
]
keys = st.text("abcXYZ019/+=@%?#&,", min_size=1)


@given(keys, keys)
def test_a_login_is_left_out_and_nothing_else(first, second):
    text = f"data=s3://id:{first}@one/a?{NOWHERE},s3://id:{second}@two/b"
    assert without_secrets(text) == f"data=s3://one/a?{NOWHERE},s3://two/b"


@pytest.mark.parametrize("text", ["a:b@c", "why?key=1", "abfs://box@account/a?sv=1", "hdfs://host:8020/a"])
def test_other_text_is_unchanged(text):
    assert without_secrets(text) == text


@pytest.mark.parametrize("key", ["a/b+c", "12/b", "a@b", "a%b", "a?b#c"])
def test_a_key_may_be_typed_as_it_is(key, monkeypatch):
    monkeypatch.setattr("mcdist.io.locations._check_reachable", lambda *_: None)
    place = Location.of(f"s3://id:{key}@bucket/a?{NOWHERE}")
    options = place.fs.__reduce__()[1][0]
    assert (place.path, options["secret_key"], str(place)) == ("bucket/a", key, f"s3://bucket/a?{NOWHERE}")


@pytest.mark.parametrize("place", [f"s3://id:HUSH@HUSH/HUSH@bucket/a?{NOWHERE}", Path("s3://id:HUSH@bucket/a"), *URIS])
def test_a_uri_that_cannot_be_opened(place):
    with refused("URI|Cannot open") as caught:
        Location.of(place)
    assert "HUSH" not in str(caught.value)


@pytest.mark.slow
@pytest.mark.parametrize("uri", URIS)
@pytest.mark.parametrize(
    "words",
    [
        "data={}",
        "out={}",
        "data={} --cfg job --resolve",
        "start=[{}",
        "{}",
        "-m target={},uniform episodes=10 report=false",
    ],
)
def test_the_command_shows_and_writes_no_key(uri, words, capsys):
    main.run(words.format(uri).split())
    shown = "".join(capsys.readouterr())
    assert "://" in shown or "cannot be read" in shown
    assert "HUSH" not in shown
    assert not [path for path in Path().rglob("*") if path.is_file() and b"HUSH" in path.read_bytes()]


@pytest.mark.slow
@pytest.mark.parametrize("error", [KeyboardInterrupt, OSError, RuntimeError])
@pytest.mark.parametrize("uri", URIS)
def test_a_job_gets_the_key_and_its_failure_hides_it(uri, error, monkeypatch, capsys):
    received = []

    def failing(self, config, number):
        received.append(config.data)
        raise error(f"at {config.data}")

    monkeypatch.setattr(job.Runner, "_run", failing)
    assert main.run([f"data={uri}"]) != 0
    message = capsys.readouterr().err
    assert received == [uri] and without_secrets(uri) in message and "HUSH" not in message


def test_hydras_temporary_files_hold_no_key(monkeypatch):
    seen = []
    monkeypatch.setattr(tempfile, "tempdir", str(Path.cwd()))
    monkeypatch.setattr(job.Runner, "_run", lambda *_: seen.extend(map(Path.read_text, Path().rglob("*.yaml"))))
    main.run(["-m", f"data={URIS[0]},{URIS[3]}", "out=out"])
    assert "bucket/a.csv" in "".join(seen) and "HUSH" not in "".join(seen)
