"""Settings files as people type and save them, and which value wins."""

import contextlib
import os
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.tool import CHECKOUT

from omnistat_lite.config.ini import read_ini
from omnistat_lite.config.load import load_settings
from omnistat_lite.config.settings import KEYS, Settings
from omnistat_lite.errors import UsageError

DEFAULT_FILE = CHECKOUT / "config" / "omnistat-lite.config"

EXAMPLE = """\
[omnistat.collectors]
port = 8001
enable_amd_smi = True
enable_rms = True
[omnistat.collectors.rms]
job_detection_mode = file-based
job_detection_file = /tmp/omni_rmsjobinfo_user
[omnistat.usermode]
victoria_binary = /path/to/victoria-metrics
victoria_datadir = data_prom
victoria_logfile = vic_server.log
"""


@pytest.fixture(autouse=True)
def site_file(tmp_path, monkeypatch):
    """The program counts as installed under tmp_path/prefix, and runs in tmp_path."""
    prefix = tmp_path / "prefix"
    for folder in ("bin", "etc"):
        (prefix / folder).mkdir(parents=True)
    (prefix / "bin" / "omnistat-lite").touch()
    monkeypatch.setattr(sys, "argv", [str(prefix / "bin" / "omnistat-lite")])
    monkeypatch.chdir(tmp_path)
    return prefix / "etc" / "omnistat-lite.config"


def load_noting_warnings(content, environ=None, **flags):
    Path("my.config").write_bytes(content if isinstance(content, bytes) else content.encode())
    warnings = []
    return load_settings("my.config", environ or {}, warn=warnings.append, **flags), warnings


def load(content, environ=None, **flags):
    settings, warnings = load_noting_warnings(content, environ, **flags)
    assert warnings == []
    return settings


def each_line(change):
    return "".join(change(line) + "\n" for line in EXAMPLE.splitlines())


def each_key(change):
    return each_line(lambda line: change(*line.split(" = ")) if " = " in line else line)


def test_the_default_file_lists_every_setting_with_its_default(tmp_path):
    listed = [entry.key for entry in read_ini(str(DEFAULT_FILE)).entries]
    assert sorted(listed) == sorted(KEYS)
    defaults = Settings(victoria_datadir=str(tmp_path / "omnistat-data"))
    assert load(DEFAULT_FILE.read_text()) == load_settings(None, {}) == defaults
    empty = [entry.key for entry in read_ini(str(DEFAULT_FILE)).entries if not entry.value()]
    assert all(getattr(defaults, key) is None for key in empty)


SPELLINGS = {
    "plain": EXAMPLE,
    "byte order mark": EXAMPLE.encode("utf-8-sig"),
    "crlf": EXAMPLE.replace("\n", "\r\n"),
    "cr": EXAMPLE.replace("\n", "\r"),
    "latin-1 comment": ("# café\n" + EXAMPLE).encode("latin-1"),
    "all indented": each_line(lambda line: "\t" + line),
    "one key indented": EXAMPLE.replace("enable_rms", "    enable_rms"),
    "colons": each_key(lambda key, value: f"  {key}: {value}"),
    "upper case": each_key(lambda key, value: f"{key.upper()}={value}").replace("[omnistat", "[ OmniStat"),
    "quoted": each_key(lambda key, value: f'{key} = "{value}" ; why'),
    "curly quotes": each_key(lambda key, value: f"{key} = \u201c{value}\u201d"),
    "comments": each_line(lambda line: line + "  # it's so"),
    "value on the next line": each_key(lambda key, value: f"{key} =\n    {value}"),
    "pasted twice": EXAMPLE * 2,
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_a_file_reads_the_same_however_it_is_written(spelling, tmp_path):
    assert load(SPELLINGS[spelling]) == Settings(
        port=8001,
        job_detection_file="/tmp/omni_rmsjobinfo_user",
        victoria_binary="/path/to/victoria-metrics",
        victoria_datadir=str(tmp_path / "data_prom"),
        victoria_logfile=str(tmp_path / "vic_server.log"),
    )


@pytest.mark.parametrize(("on", "off"), [("yes", "No"), ("ON", "off"), ("1", "0"), ("true", "False")])
def test_switches(on, off):
    settings = load(f"[omnistat.collectors]\nenable_rms = {on}\nenable_network = {off}")
    assert (settings.enable_rms, settings.enable_network) == (True, False)


@pytest.mark.parametrize(
    ("text", "seconds"),
    [("auto", None), ("10", 10), ("0.5", 0.5), ("500ms", 0.5), ("1m", 60), ("10 ms", 0.01), ("1H", 3600)],
)
def test_intervals(text, seconds):
    assert load(f"[omnistat.usermode]\ninterval = {text}").interval == seconds
    assert load("[omnistat.usermode]\ninterval = 7", interval=text).interval == seconds


@pytest.mark.parametrize("text", ["", "0", "-1", "9ms", "61m", "nan", "inf", "0,5", "1 week"])
def test_a_wrong_interval_names_the_flag(text):
    with pytest.raises(UsageError, match="--interval cannot be"):
        load("", interval=text)


@pytest.mark.parametrize(
    ("text", "path"),
    [
        ("~/runs", "/home/ada/runs"),
        ("/scratch/%(USER)s/%(project)s", "/scratch/ada/50%(USER)s"),
        ("/100%/full %d", "/100%/full %d"),
        ("/a#b;c # comment", "/a#b;c"),
        ("/pasted\xa0name", "/pasted name"),
        ("'/run #2'", "/run #2"),
    ],
)
def test_paths(text, path):
    environ = {"HOME": "/home/ada", "USER": "ada", "PROJECT": "50%(USER)s"}
    assert load(f"[omnistat.usermode]\nvictoria_datadir = {text}", environ).victoria_datadir == path


def test_a_path_names_the_same_folder_under_an_ascii_locale():
    Path("my.config").write_bytes("[omnistat.usermode]\nvictoria_datadir = данные 数据".encode())
    code = (
        "import os; from omnistat_lite.config.load import load_settings;"
        "os.mkdir(load_settings('my.config', {}).victoria_datadir)"
    )
    subprocess.run([sys.executable, "-c", code], env={"LC_ALL": "C", "PYTHONUTF8": "0"}, check=True)
    assert "данные 数据".encode() in os.listdir(b".")


def test_a_bare_program_name_is_looked_up_on_path(tmp_path):
    program = tmp_path / "prefix" / "bin" / "vm"
    program.touch(0o755)
    settings = load("[omnistat.usermode]\nvictoria_binary = vm", {"PATH": str(program.parent)})
    assert settings.victoria_binary == str(program)


def test_flag_beats_environment_beats_user_beats_site(site_file):
    site_file.write_text("[omnistat.usermode]\nvictoria_datadir = /site\ninterval = 5\n")
    user = "[omnistat.usermode]\nvictoria_datadir = /user\n"
    environ = {"OMNISTAT_VICTORIA_DATADIR": "/environment"}
    assert load("").victoria_datadir == "/site"
    assert load(user) == Settings(victoria_datadir="/user", interval=5)
    assert load(user + "interval =").interval is None
    assert load(user, environ).victoria_datadir == "/environment"
    assert load(user, environ, data="/flag").victoria_datadir == "/flag"
    assert load_settings(None, {"OMNISTAT_CONFIG": "my.config"}).victoria_datadir == "/user"
    assert load(user, {"OMNISTAT_CONFIG": "absent"}).victoria_datadir == "/user"


def test_an_unset_variable_matters_only_in_the_value_that_wins(site_file):
    site_file.write_text("[omnistat.usermode]\nvictoria_datadir = /scratch/%(SLURM_JOB_ID)s\n")
    with pytest.raises(
        UsageError, match=r"omnistat-lite.config, line 2: .*SLURM_JOB_ID; set it or give --data"
    ):
        load("")
    assert load("", data="/d").victoria_datadir == "/d"
    assert load("", {"OMNISTAT_VICTORIA_DATADIR": "/d"}).victoria_datadir == "/d"
    assert load("[omnistat.usermode]\nvictoria_datadir = /d").victoria_datadir == "/d"


@pytest.mark.parametrize(
    ("content", "line", "fix"),
    [
        ("[omnistat.collectors]\n\nport = 80001", 3, "1 to 65535"),
        ("[omnistat.collectors]\nenable_rms = maybe", 2, "True or False"),
        ("[omnistat.collectors]\nenable_rocm_smi = maybe", 2, "True or False"),
        ("[omnistat.collectors]\nport 8001", 2, "name = value"),
        ("[omnistat.collectors]\nport = 1\n  enable_rms", 3, "'enable_rms' continues port"),
        ("[omnistat.collectors]\nport = 1\nport = 2", 3, "line 2; keep one"),
        ("[omnistat.collectors\nport = 1", 1, "like [omnistat.collectors]"),
        ("interval = 1", 1, "put [omnistat.usermode] above it"),
        ('[omnistat.query]\nsystem_name = "Big', 2, "quotes"),
        ("[omnistat.collectors.rms]\njob_detection_mode = file", 2, "write file-based"),
    ],
)
def test_a_mistake_names_file_line_and_fix(content, line, fix, tmp_path):
    with pytest.raises(UsageError) as caught:
        load(content)
    assert str(caught.value).startswith(f"{tmp_path}/my.config, line {line}: ")
    assert fix in str(caught.value)


@pytest.mark.parametrize(
    ("content", "advice"),
    [
        ("[omnistat.collectors]\nenable_netwrok = no", "nearest known one is enable_network"),
        ("[omnistat.collectors]\ninterval = 5", "interval in [omnistat.usermode]"),
        ("[database]\nport = 5", "port in [omnistat.collectors]"),
        ("[omnistat.collectors.rms]\njob_detection_mode = squeue", "never polled"),
    ],
)
def test_what_is_ignored_gets_a_warning(content, advice):
    settings, [warning] = load_noting_warnings(content)
    assert "my.config, line 2" in warning and advice in warning
    assert settings == load("")


def test_doubtful_values_get_a_warning():
    _, [warning] = load_noting_warnings("[omnistat.usermode]\nvictoria_datadir = ${SCRATCH}/runs")
    assert "write %(SCRATCH)s" in warning


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "utf-16-be", "utf-32"])
def test_a_file_in_another_encoding_is_named(encoding):
    with pytest.raises(UsageError, match=r"my.config, line 1: .*save the file as plain text, in UTF-8"):
        load(EXAMPLE.encode(encoding))


def test_a_flood_of_unknown_keys_is_summed_up():
    _, warnings = load_noting_warnings("[other]\n" + "".join(f"key{n} = 1\n" for n in range(10_000)))
    assert warnings[10:] == ["going on without 9990 more lines that have mistakes"]


def test_omnistat_keys_without_effect_share_one_warning():
    settings, [warning] = load_noting_warnings(
        """
[omnistat.collectors]
enable_kmsg = True
[omnistat.collectors.rocprofiler.mine]
counters = [
    ["A", "B"],
    ["C"]
    ]
[omnistat.usermode]
prometheus_datadir = /scratch/%(UNSET)s
interval = 2
"""
    )
    assert warning.endswith("no effect here: enable_kmsg, prometheus_datadir")
    assert settings.interval == 2


def test_rocm_smi_means_amd_gpus_unless_a_higher_file_turns_them_off(site_file):
    site_file.write_text("[omnistat.collectors]\nenable_rocm_smi = True\nenable_amd_smi = False\n")
    assert load("").enable_amd_smi
    assert load("[omnistat.collectors]\nenable_rocm_smi = False").enable_amd_smi
    assert not load("[omnistat.collectors]\nenable_amd_smi = False").enable_amd_smi


@pytest.mark.parametrize(
    ("file", "cause"),
    [("/dev/zero", "over 256 KiB"), ("/", "Is a directory"), ("absent", "No such file"), ("zip", "not text")],
)
def test_what_is_no_configuration_file_is_refused(file, cause):
    Path("zip").write_bytes(b"PK\x03\x04\x00\x00")
    with pytest.raises(UsageError, match=cause):
        load_settings(file, {})


def test_any_damage_gives_settings_or_a_message():
    @given(
        st.integers(0, len(EXAMPLE)), st.binary(max_size=4) | st.text("[]=:#;'\" \n%()s~$").map(str.encode)
    )
    def check(position, damage):
        with contextlib.suppress(UsageError):
            settings, _ = load_noting_warnings(
                EXAMPLE[:position].encode() + damage + EXAMPLE[position:].encode()
            )
            assert os.path.isabs(settings.victoria_datadir)

    check()
