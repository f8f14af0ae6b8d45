"""A Flux of three brokers on this host, real or a stand-in, that lasts for one script."""

import json
import shlex
import shutil
from pathlib import Path

_RESOURCES = {"rank": "0-2", "children": {"core": "0-1", "gpu": "0-3"}}


class Flux:
    """Its nodes are node1 to node3, with 2 cores and 4 GPUs each."""

    def __init__(self, tool, real):
        self._tool = tool
        programs = tool.folder / "bin"
        programs.mkdir()
        if real:
            program = shutil.which("flux")
            assert program, "--flux needs a real flux on PATH"
        else:
            program = tool.folder / "libexec/flux/flux"
            program.parent.mkdir(parents=True)
            source = Path(__file__).with_name("flux_standin.py").read_text()
            program.write_text(f"#!{tool.python} -IS\n{source}")
            program.chmod(0o755)
        (programs / "flux").symlink_to(program)
        tool.environ |= {"PATH": f"{programs}:{tool.environ['PATH']}", "FLUX_IPADDR_INTERFACE": "lo"}
        execution = {"R_lite": [_RESOURCES], "nodelist": ["node[1-3]"]}
        (tool.folder / "R").write_text(json.dumps({"version": 1, "execution": execution}))
        (tool.folder / "flux.toml").write_text(
            f'[resource]\npath = "{tool.folder}/R"\nnoverify = true\nnorestrict = true\n'
        )

    def script(self, text, name="job.sh"):
        path = self._tool.folder / name
        path.write_text(f"#!/bin/bash\n{text}\n")
        path.chmod(0o755)
        return f"./{name}"

    def site(self, lines, env=None, status=0):
        """Runs the lines where a user would type them: in the instance that hands out the nodes."""
        options = "--test-size=3 --test-hosts='node[1-3]' --config-path=$PWD/flux.toml"
        return self._tool.shell(f"flux start {options} bash -c {shlex.quote(lines)}", env, status)

    def batch(self, text, options="-N3", before="", meanwhile="", **more):
        """Returns the job's id as Flux printed it, once the job has ended."""
        submit = f"flux batch --output=flux.out {options} {self.script(text)}"
        self.site(f"{before}\nid=$({submit}); echo $id >id\n{meanwhile}\nflux job status $id", **more)
        return self.read("id")

    def read(self, name):
        return (self._tool.folder / name).read_text().strip()
