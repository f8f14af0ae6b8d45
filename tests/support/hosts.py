"""A real SLURM whose nodes are as far apart as one kernel allows.

Each has its own address, /sys, /tmp, /dev/shm, process ids and boot id. They share only the folders that a
cluster would have on its file server, and those stay in reach when a node's link is cut.
"""

import contextlib
import sys
import uuid
from pathlib import Path

from support.cluster import Cluster
from support.tool import CHECKOUT

_LEAVE_THE_MACHINE = """
own=$1 shared=$2
shift 2
while read -r folder; do
    mkdir -p "$own$folder"
    mount --bind "$folder" "$own$folder"
done <"$shared"
mount --bind "$own/boot_id" /proc/sys/kernel/random/boot_id
mount --rbind "$own/tmp" /tmp
mount --types=tmpfs --options=mode=1777 tmpfs /dev/shm
mount --types=sysfs --options=ro sysfs /sys
exec "$@"
"""
# The first process of a host adopts its orphans, and all the others die with it.
_INIT = 'trap "exit" TERM; "$@" & while :; do sleep 1 & wait $!; done'


class Hosts(Cluster):
    def __init__(self, folder, nodes, *, shared, program_folder, **options):
        super().__init__(folder, nodes, program_folder=program_folder, own_network=True, **options)
        folders = {self.folder, *shared, CHECKOUT, Path(sys.prefix), Path(program_folder).parent}
        self._shared = sorted(str(each) for each in folders if each.is_relative_to("/tmp"))

    def _configure(self):
        super()._configure()
        names = "".join(f"{address} {host}\n" for host, address in self.addresses.items())
        (self.folder / "hosts").write_text(f"127.0.0.1 localhost\n{names}")
        (self.folder / "shared").write_text("".join(f"{each}\n" for each in self._shared))
        for node in self.nodes:
            self.temporary_folder(node).mkdir(parents=True)
            self.temporary_folder(node).chmod(0o1777)
            (self.temporary_folder(node).parent / "boot_id").write_text(f"{uuid.uuid4()}\n")

    def temporary_folder(self, node):
        return self.folder / "disks" / node / "tmp"

    def _on_host(self, host):
        if host not in self.nodes:
            return super()._on_host(host)
        own = ["unshare", "--pid", "--ipc", "--mount-proc", "--kill-child"]
        folders = [str(self.temporary_folder(host).parent), str(self.folder / "shared")]
        return [
            *super()._on_host(host),
            *own,
            *("sh", "-ec", _LEAVE_THE_MACHINE, "sh", *folders),
            *("sh", "-c", _INIT, "init"),
        ]

    @contextlib.contextmanager
    def link_cut(self, node):
        self.ask("ip", "link", "set", node, "down")
        yield
        self.ask("ip", "link", "set", node, "up")

    def lose(self, node):
        """As in a power cut: nobody on the node gets a signal, and no peer gets a last packet."""
        self.ask("ip", "link", "set", node, "down")
        self._daemons[node].kill()

    def __exit__(self, *_):
        for node in self._daemons.keys() & self.nodes:
            self._daemons[node].kill()
        super().__exit__()

    def cancel_all(self):
        """Does nothing, since a job's processes end with their hosts."""
