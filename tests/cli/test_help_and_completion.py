"""What a newcomer meets: the help, the answers to slips, and completion in real shells."""

import importlib
import json
import os
import pty
import re
import select
import shlex
import shutil
import subprocess

import click
import pytest
from support.sample import copy_sample
from support.waiting import wait_for

from omnistat_lite import cli, compat


def examples(text, program):
    """The words after `program` in each command below "Example"."""
    below = re.search(r"^ *Examples?\b.*:\n((?: +\S.*\n?)+)", text, re.MULTILINE)[1]
    commands = [shlex.split(each.partition(" > ")[0]) for each in re.split("[;\n]", below)]
    return [words[1:] for words in commands if words[:1] == [program]]


def help_of(name):
    command = cli.load_command(name) if name else cli.program
    return command.get_help(click.Context(command, terminal_width=78))


@pytest.mark.parametrize("name", ["", *cli.COMMANDS])
def test_each_help_has_examples_that_parse(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "rocprof-output").mkdir()
    found = examples(help_of(name), "omnistat-lite")
    assert found and (not name or name in [words[0] for words in found])
    for first, *rest in found:
        cli.load_command(first).make_context(first, rest)


@pytest.mark.parametrize("name", compat.COMMANDS)
def test_each_of_omnistats_commands_has_examples_that_parse(name, capsys, monkeypatch):
    class Parsed(Exception):
        pass

    def parse_only(parser, words):
        assert not parser.parse_known_args(words)[1]
        raise Parsed

    monkeypatch.setattr("argparse.ArgumentParser.parse_args", parse_only)
    main = importlib.import_module(f"omnistat_lite.compat.{compat.COMMANDS[name]}").main
    with pytest.raises(SystemExit):
        main(["--help"])
    found = examples(capsys.readouterr().out, name)
    assert found
    for words in found:
        with pytest.raises(Parsed):
            main(words)


def test_no_summary_is_cut_short_in_80_columns():
    assert "...\n" not in help_of("").partition("Commands:")[2] + "\n"


def test_a_flag_takes_the_same_kind_of_value_in_every_command():
    kinds = {}
    for name in cli.COMMANDS:
        for option in cli.load_command(name).params:
            if isinstance(option, click.Option):
                assert option.help, (name, option.opts)
                kind = ((option.metavar or "").strip("[]"), option.type.name)
                if (name, option.opts[0]) == (
                    "export",
                    "--stacks",
                ):  # it names what to export, as --kernels does
                    continue
                assert kinds.setdefault(option.opts[0], kind) == kind, (name, option.opts)


@pytest.mark.parametrize(
    ("line", "status", "said"),
    [
        ("reprot", 2, "Did you mean 'report'?"),
        ("sleep 5", 2, "omnistat-lite run -- PROGRAM"),
        ("-- ./my_app", 2, "omnistat-lite run -- PROGRAM"),
        ("--data here report", 2, "Flags go after the command: omnistat-lite report --data"),
        ("report 4711", 2, "omnistat-lite report --job 1234"),
        ("run", 2, "omnistat-lite run -- srun"),
        ("query rate(x[])", 2, "single quotes"),
        ("compare 9 4711", 1, "holds no job 9. Give one of its newest: 4711"),
    ],
)
def test_a_slip_is_answered_with_the_fix(tool, line, status, said):
    copy_sample(tool)
    done = tool(*line.split(), status=status)
    assert said in done.stderr and not done.stdout


def test_a_misspelt_metric_is_told_its_neighbours(tool):
    copy_sample(tool)
    done = tool("query", 'omnistat_job_memory{user="omnistat_job[]"}', "--format", "json")
    assert json.loads(done.stdout) == {"resultType": "vector", "result": []}
    (line,) = done.stderr.splitlines()
    assert "names like omnistat_job_memory: omnistat_job_memory_bytes" in line


def test_top_names_the_running_job_when_a_newer_one_has_ended(tool):
    facts = copy_sample(tool) / "job.json"
    record = json.loads(facts.read_text())
    facts.write_text(json.dumps(record | {key: record[key] + 10**12 for key in ("start_ms", "end_ms")}))
    command = ("run", "--no-report", "--", "sh", "-c", "echo begun; cat")
    with tool.popen(*command, stdin=subprocess.PIPE) as older:
        assert older.stdout.readline() == "begun\n"
        (running,) = {each.name for each in tool.data.iterdir()} - {"4711"}
        done = tool("top")
        older.communicate()
    assert done.stdout.startswith("Job 4711")
    assert done.stderr.endswith(f"still runs: {running}\n")


def test_doctor_names_only_the_settings_that_were_changed(tool):
    facts = copy_sample(tool) / "job.json"
    record = json.loads(facts.read_text())
    facts.write_text(json.dumps(record | {"settings": {"enable_nvml": False, "enable_network": True}}))
    assert re.search(r"settings +enable_nvml=False\n", tool("doctor", "--job").stdout)


def test_runs_without_gpus_are_compared_without_a_gpu_row(tool):
    tool("run", "--no-report", "--", "true")
    text = tool("compare", tool.job_folder, tool.job_folder).stdout
    assert "Duration" in text and "GPU" not in text


# What is typed before Tab, and the line after it.
COMPLETIONS = {
    "rep": "report",
    "report --acc": "report --accounting",
    "query up --format c": "query up --format csv",
    "run --scheduler sl": "run --scheduler slurm",
    "run -- ./workl": "run -- ./workload.py",
    "report --config workl": "report --config workload.py",
    "report --pdf workl": "report --pdf workload.py",
    "report --data els": "report --data elsewhere",
    "report --job 4": "report --job 4711",
    "top --data ~/elsewhere --job 4": "top --data ~/elsewhere --job 4800",
    "compare 1 4": "compare 1 4711",
}


@pytest.fixture
def at_prompt(tool):
    shutil.copytree(copy_sample(tool), tool.folder / "elsewhere/4800")
    (tool.folder / "elsewhere.txt").touch()  # no folder, so not for --data
    (tool.data / "4 notes").mkdir()
    return tool


def turn_on(shell):
    return f"env _OMNISTAT_LITE_COMPLETE={shell}_source omnistat-lite"


@pytest.mark.parametrize(
    ("shell", "setup"),
    [
        ("bash --norc -i", "true"),
        pytest.param("zsh -f -i", "bindkey -e; autoload compinit; compinit -u -D", marks=pytest.mark.full),
    ],
)
def test_tab_completes_at_a_prompt(at_prompt, shell, setup):
    ours, theirs = pty.openpty()
    result = at_prompt.folder / "lines"
    result.touch()
    process = subprocess.Popen(
        ["setsid", "--ctty", *shell.split()],
        stdin=theirs,
        stdout=theirs,
        stderr=theirs,
        cwd=at_prompt.folder,
        env=at_prompt.environ | {"TERM": "xterm"},
    )
    screen = []

    def prompts(count):
        while select.select([ours], [], [], 0)[0]:
            screen.append(os.read(ours, 65536))
        return b"".join(screen).count(b"ready> ") >= count

    def type_line(keys):
        lines = result.read_text().count("\n")
        os.write(ours, keys.encode())
        wait_for(lambda: prompts(1) and result.read_text().count("\n") > lines, f"the answer to {keys!r}")
        return result.read_text().splitlines()[-1]

    try:
        os.write(ours, f"""{setup}; eval "$({turn_on(shell.split()[0])})"; PS1=read'y> '\n""".encode())
        wait_for(lambda: prompts(1), "the prompt")
        for typed, completed in COMPLETIONS.items():
            # Ctrl-A and Ctrl-E put the line into quotes, to be written down and not run.
            line = type_line(f"omnistat-lite {typed}\t\x01echo '\x05' >>lines\n")
            assert line.rstrip("/ ") == f"omnistat-lite {completed}"
    finally:
        process.kill()
        process.wait()
        os.close(ours)
        os.close(theirs)


@pytest.mark.full
def test_fish_completes(at_prompt):
    for typed, completed in COMPLETIONS.items():
        script = f"{turn_on('fish')} | source; complete -C 'omnistat-lite {typed}'"
        offered = at_prompt.shell(f"fish -c {shlex.quote(script)}").stdout.splitlines()
        assert [each.split("\t")[0].rstrip("/") for each in offered] == completed.split()[-1:], typed


def test_completion_loads_nothing_heavy(tool):
    asking = {"_OMNISTAT_LITE_COMPLETE": "bash_complete", "COMP_WORDS": "omnistat-lite ", "COMP_CWORD": "1"}
    done = tool.shell(f"{tool.python} -X importtime {tool.program}-main", env=asking)
    assert done.stdout.split() == [f"plain,{name}" for name in cli.COMMANDS]
    loaded = set(re.findall(r"\| +(\w+)$", done.stderr, re.MULTILINE))
    assert "click" in loaded
    assert not loaded & {"numpy", "pandas", "matplotlib", "fpdf", "flask", "rich"}
