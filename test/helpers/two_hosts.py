"""Two stand-ins for hosts: Linux namespaces that are joined by a veth pair, and reach nothing else.

They all belong to one new user namespace. So they need no privileges, and vanish with their processes.
"""

import json
import shlex
import shutil
import subprocess
from contextlib import contextmanager

ADDRESSES = {"first": "10.0.0.1", "second": "10.0.0.2"}
# When the first process of a PID namespace ends, the kernel kills the others, so no rank outlives a test.
SANDBOX = shlex.split("unshare --user --map-root-user --net --uts --ipc --pid --mount-proc --kill-child")

SET_UP = """
mount --bind names /etc/hosts
mount -t tmpfs none /run
for host in first second; do ip netns add $host; done
ip link add name wire netns first type veth peer name wire netns second
for host in first second; do
    ip -n $host address add $(grep -w $host names | cut -d ' ' -f 1)/24 dev wire
    ip -n $host link set dev lo up
    ip -n $host link set dev wire up
done
# The kernel may take a second to mark a link as running, and UCX ignores one that is not.
for host in first second; do
    until ip -n $host link show dev wire | grep -q 'state UP'; do sleep 0.1; done
done
echo ready
read -r closed
"""
ON_HOST = """#!/bin/sh
# Each host has its own name and its own shared memory.
exec ip netns exec "$1" unshare --uts --ipc sh -ec "hostname $1; mount -t tmpfs none /dev/shm; $2"
"""
SSH = """#!/bin/sh
while [ "${1#-}" != "$1" ]; do shift; done
host=$1
shift
# In a session of its own, the command is out of reach of the first host's signals.
setsid --wait ./on_host "$host" "$*" 2>> "$host.log"
status=$?
# Over a cut link, ssh would not learn that its command has ended.
[ -e cut ] && exec sleep infinity
exit $status
"""


def refusal():
    """Return why this machine cannot make the hosts, or None if it can."""
    for tool in ("unshare", "nsenter", "ip", "hostname", "setsid"):
        if not shutil.which(tool):
            return f"{tool} is missing"
    command = [*SANDBOX, *shlex.split("ip link add name one type veth peer name two")]
    done = subprocess.run(command, capture_output=True, text=True)
    return done.stderr.strip() if done.returncode else None


class Hosts:
    """The hosts `first` and `second`, which share a folder. Its script `ssh` runs a command on either."""

    def __init__(self, folder, sandbox):
        self.folder = folder
        self._sandbox = sandbox

    def command(self, host, script):
        """Return the command that runs a shell script on a host."""
        kinds = {"user": "user", "mount": "mnt", "net": "net", "pid": "pid_for_children"}
        namespaces = [f"--{kind}=/proc/{self._sandbox}/ns/{file}" for kind, file in kinds.items()]
        inside = ["env", f"--chdir={self.folder}", "./on_host", host, script]
        return ["nsenter", "--preserve-credentials", *namespaces, *inside]

    def run(self, host, script):
        return subprocess.check_output(self.command(host, script), text=True)

    def bytes_received(self, host):
        (link,) = json.loads(self.run(host, "ip -json -stats link show dev wire"))
        return link["stats64"]["rx"]["bytes"]

    def processes(self, host):
        """Return the ids of a host's processes, but for the one that lists them."""
        return self.run(host, f"exec ip netns pids {host}").split()[:-1]

    def cut(self):
        """Lose every packet from now on. Both interfaces stay up, as when a switch between them fails."""
        (self.folder / "cut").touch()
        for host, peer in (("first", "second"), ("second", "first")):
            self.run(host, f"ip neighbour replace {ADDRESSES[peer]} lladdr 02:00:00:00:00:00 dev wire")


@contextmanager
def two_hosts(folder):
    """Make the hosts, and afterwards remove them with all that runs on them."""
    names = {"localhost": "127.0.0.1"} | ADDRESSES
    (folder / "names").write_text("".join(f"{address} {name}\n" for name, address in names.items()))
    for name, script in {"on_host": ON_HOST, "ssh": SSH}.items():
        (folder / name).write_text(script)
        (folder / name).chmod(0o755)
    command = [*SANDBOX, "sh", "-ec", SET_UP]
    with subprocess.Popen(command, cwd=folder, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as sandbox:
        assert sandbox.stdout.readline() == b"ready\n"
        yield Hosts(folder, sandbox.pid)  # Leaving the block closes the pipe, which ends the sandbox.
