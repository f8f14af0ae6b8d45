"""A mistake costs its own line and nothing else, and a doubt about warn_after is passed on."""

import json
import shlex
import subprocess
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from omnistat_lite.config import load as loading
from omnistat_lite.config.mistakes import Tolerance
from omnistat_lite.config.settings import Settings

HEADER, BEFORE, AFTER = b"[omnistat.usermode]", b"victoria_datadir = /wanted", b"exporter_corebinding = 3"
WANTED = Settings(victoria_datadir="/wanted", exporter_corebinding=3)


@pytest.fixture
def load(tmp_path, monkeypatch):
    def load(*lines, site=b"", environ=None, **flags):
        (tmp_path / "site").write_bytes(site)
        (tmp_path / "mine").write_bytes(b"\n".join(lines))
        warnings = []
        settings = loading.load_settings(
            str(tmp_path / "mine"), environ or {}, flags=flags, warn=warnings.append, tolerance=Tolerance.ALL
        )
        return settings, warnings

    monkeypatch.setattr(loading, "site_defaults", lambda: str(tmp_path / "site"))
    return load


@pytest.mark.parametrize(
    "line",
    [
        b"interval = fast",
        b"interval 5",
        b"intervall = 5",
        b"port = 5",
        b"this is no setting",
        b"    an indented remark",
        b"<<<<<<< HEAD",
        b"victoria_datadir = /other",
        b"victoria_logfile = /J\xfclich",
        b"victoria_logfile = /a\0b",
        b"victoria_logfile = /%(UNSET)s",
        b'victoria_logfile = "/open',
        b"on_finding = sh -c 'open",
        b"external_victoria = yes",
        b"[omnistat.query",
        b"[]",
    ],
)
def test_a_bad_line_is_named_and_the_others_hold(load, line):
    settings, [warning] = load(HEADER, BEFORE, line, AFTER, b"warn_after = 2h")
    assert "mine, line 3: " in warning
    assert not settings.external_victoria
    assert replace(settings, external_victoria=None) == replace(WANTED, warn_after=7200)


@pytest.mark.parametrize(
    "header",
    [
        b"[omnistat.usermode",
        b"omnistat.usermode",
        b"[omnistat.usermod]",
        b"[usermode]",
        b"[omnistat.\xfcser]",
    ],
)
def test_a_bad_section_header_costs_no_setting(load, header):
    settings, [warning] = load(b"[omnistat.query]", header, BEFORE, AFTER)
    assert settings == WANTED and "mine, line 2: " in warning


def test_no_line_whatever_costs_another(load):
    @given(st.binary(max_size=12) | st.text("[]=:#;'\" %()s~$\\").map(str.encode))
    def check(line):
        settings, _ = load(HEADER, BEFORE, line, HEADER, AFTER)
        assert replace(settings, warn_after_unreadable=False) == WANTED

    check()


def test_a_bad_value_gives_way_to_the_next_in_rank(load):
    site = HEADER + b"\ninterval = 5\nstacks = many\nvictoria_corebinding = 1"
    environ = {"OMNISTAT_EXPORTER_COREBINDING": "first"}
    settings, warnings = load(HEADER, BEFORE, AFTER, b"interval = fast", site=site, environ=environ)
    assert settings == replace(WANTED, interval=5, victoria_corebinding=1)
    for warning, place in zip(warnings, ["OMNISTAT_EXPORTER_COREBINDING", "mine, line 4", "site, line 3"]):
        assert place in warning
    assert len(warnings) == 3


@pytest.mark.parametrize(
    "lines",
    [
        b"warn_after = 2 days",
        b"warn_after = 120",
        b"warn_after 2h",
        b"warn after = 2h",
        b"warn-after = 2h",
        b"--warn-after 2h",
        b"wran_afer = 2h",
        b"warn = 2h",
        b"warn_after = '2h",
        b"warn_after = %(UNSET)s",
        b"warn_after = 2\xa0h",
        b"\xff\xfe\xfd",
        b"warn_after = 1m\nwarn_after = 2h",
        b"warn_after = 1m\nwarn_afer = 2h",
        b"warn_after = 1m\n  2h",
        b"interval = 5 warn_after = 2h",
        b"[omnistat.findings]\nwarn_after = 2h",
    ],
)
def test_a_line_that_may_have_set_warn_after_leaves_it_in_doubt(load, lines):
    def doubted(*lines, **more):
        return load(HEADER, *lines, **more)[0].warn_after_unreadable

    assert doubted(lines)
    assert doubted(lines, site=HEADER + b"\nwarn_after = 1m")
    assert doubted(site=HEADER + b"\n" + lines)
    assert not doubted(b"warn_after = 1h", site=HEADER + b"\n" + lines)
    assert not doubted(lines, warn_after="1h")


def test_an_unreadable_file_costs_only_itself_and_leaves_warn_after_in_doubt(load):
    settings, [warning] = load("warn_after = 2h".encode("utf-16"), site=b"\n".join([HEADER, BEFORE, AFTER]))
    assert settings == replace(WANTED, warn_after_unreadable=True) and "UTF-8" in warning


@pytest.mark.parametrize(("section", "key"), [("usermode", "on_finding"), ("collectors.external", "script")])
@pytest.mark.parametrize(
    "command",
    [
        '"/my hook.sh"',
        '"/my hook.sh" --loud  # a remark',
        "/bin/sh -c 'cat >> $LOG ; echo \"#1\"'",
        "/my\\ hook '' a\\;b",
        "/hook --first \\\n    --second",
    ],
)
def test_a_command_is_split_as_a_shell_splits_it(load, section, key, command):
    settings, warnings = load(f"[omnistat.{section}]\n{key} = {command}".encode())
    words = subprocess.check_output(["sh", "-c", f"printf '%s\\n' {command}"], text=True).splitlines()
    assert (shlex.split(getattr(settings, key)), warnings) == (words, [])


@pytest.mark.parametrize(("yes", "no"), [("True", "False"), ("yes", "no"), ("on", "OFF"), ("enabled", "0")])
def test_stacks_and_warnings_take_the_words_of_a_switch(load, yes, no):
    on, off = (load(HEADER, f"stacks = {word}\nwarn_after = {word}".encode()) for word in (yes, no))
    assert (on[0].stacks, on[0].warn_after, on[1]) == ("auto", 600, [])
    assert (off[0].stacks, off[0].warn_after, off[1]) == ("off", 0, [])


def test_a_job_and_its_readers_go_on_but_the_exporter_does_not(tool):
    config = tool.configure(
        "[omnistat.usermode]\nvictoria_datadir = wanted\nwarn_after = 2 days\n"
        "[omnistat.collectors]\nallowed_ips = 10.1"
    )
    script = "omnistat-lite run --no-report -- echo ran; omnistat-lite jobs; omnistat-lite collector --port 0"
    done = tool.shell(f"{script}; echo $?", env={"OMNISTAT_CONFIG": config})
    (record,) = tool.folder.glob("wanted/*/job.json")
    assert json.loads(record.read_text())["settings"]["warn_after_unreadable"]
    assert done.stdout.startswith("ran\n") and done.stdout.endswith("\n2\n")
    assert record.parent.name in done.stdout
