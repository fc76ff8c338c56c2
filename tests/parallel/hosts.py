"""Two hosts on one machine: network namespaces, joined by a virtual cable and to nothing else."""

import json
import os
import subprocess
import tempfile
import time
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from tests.support.mpi import MPIRUN

ADDRESSES = ("192.0.2.1", "192.0.2.2")  # a range that is reserved for examples
CABLE = "cable"
# Stands where ssh would: mpirun calls it as `-x HOST COMMAND...`.
REMOTE_SHELL = """#!/bin/sh
host=$2
shift 2
exec ip netns exec "{prefix}$host" unshare --uts sh -c "hostname host-${{host##*.}} && $*"
"""


class CannotMakeHosts(Exception):
    pass


@dataclass(frozen=True)
class Hosts:
    first: str
    launcher: tuple[str, ...]

    def bytes_sent(self):
        """By the first host to the second."""
        return json.loads(_ip("-n", self.first, "-s", "-j", "link", "show", CABLE))[0]["stats64"]["tx"]["bytes"]


@contextmanager
def two_hosts():
    prefix = f"sb-lstm-{os.getpid()}-"
    names = [prefix + address for address in ADDRESSES]
    with ExitStack() as stack:
        try:
            for name in names:
                _ip("netns", "add", name)
                stack.callback(_ip, "netns", "delete", name)
            _ip("-n", names[0], "link", "add", CABLE, "type", "veth", "peer", "name", CABLE, "netns", names[1])
            _ip("netns", "exec", names[0], "unshare", "--uts", "hostname", "host-1")
        except (OSError, subprocess.CalledProcessError) as error:
            cause = getattr(error, "stderr", None) or error
            raise CannotMakeHosts(f"network namespaces need Linux, iproute2 and root: {cause}") from None
        for name, address in zip(names, ADDRESSES, strict=True):
            _ip("-n", name, "address", "add", f"{address}/24", "dev", CABLE)
            for link in ("lo", CABLE):
                _ip("-n", name, "link", "set", link, "up")
        # The kernel takes up to a second to notice the cable, and MPI passes over a link that is not yet up.
        while any("state UP" not in _ip("-n", name, "link", "show", CABLE) for name in names):
            time.sleep(0.05)
        shell = Path(stack.enter_context(tempfile.TemporaryDirectory())) / "remote-shell"
        shell.write_text(REMOTE_SHELL.format(prefix=prefix))
        shell.chmod(0o700)
        remote = ("-launcher", "ssh", "-launcher-exec", str(shell), "-hosts", ",".join(ADDRESSES))
        # The hosts share a kernel, so MPICH could otherwise find its way round the cable by shared memory.
        by_cable = ("-localhost", ADDRESSES[0], "-genv", "UCX_TLS", "tcp,self")
        yield Hosts(names[0], ("ip", "netns", "exec", names[0], MPIRUN, *remote, *by_cable))


def _ip(*arguments):
    return subprocess.run(["ip", *arguments], check=True, capture_output=True, text=True).stdout
