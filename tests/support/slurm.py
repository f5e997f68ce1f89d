"""A Slurm cluster of one node, which is the test's own and listens on loopback."""

import contextlib
import getpass
import os
import socket
import subprocess
import time

from .machine import require_program
from .processes import run, start

TASKS = 4

CONFIGURATION = """
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort={controller}
SlurmdPort={node}
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser={user}
SlurmdUser={user}
AuthInfo=socket={folder}/munge
StateSaveLocation={folder}
SlurmdSpoolDir={folder}
SlurmctldPidFile={folder}/controller.pid
SlurmdPidFile={folder}/node.pid
MailProg=/bin/true
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SlurmdParameters=config_overrides
NodeName={host} NodeAddr=127.0.0.1 CPUs={tasks}
PartitionName=all Nodes=ALL Default=YES
"""


def _free_ports():
    loopback = ("127.0.0.1", 0)
    with socket.create_server(loopback) as one, socket.create_server(loopback) as other:
        return one.getsockname()[1], other.getsockname()[1]


def _wait_for(is_ready, log):
    deadline = time.monotonic() + 60
    while not is_ready():
        assert time.monotonic() < deadline, log.read_text()
        time.sleep(0.1)


@contextlib.contextmanager
def cluster(folder):
    """Gives the environment that leads Slurm's commands to it. `folder` must have a short path."""
    env = {"SLURM_CONF": folder / "slurm.conf"}
    controller, node = _free_ports()
    facts = {"host": socket.gethostname().split(".")[0], "user": getpass.getuser(), "tasks": TASKS}
    env["SLURM_CONF"].write_text(
        CONFIGURATION.format(controller=controller, node=node, folder=folder, **facts)
    )
    (folder / "key").write_bytes(os.urandom(128))
    files = {"socket": "munge", "key-file": "key", "pid-file": "munge.pid", "seed-file": "seed"}
    with (folder / "log").open("w") as log, contextlib.ExitStack() as running:

        def serve(name, *words):
            daemon = start(
                require_program(f"/usr/sbin/{name}"),
                *words,
                env=env,
                stdout=log,
                stderr=subprocess.STDOUT,
            )
            running.enter_context(daemon)
            running.callback(daemon.terminate)

        def is_idle():
            return run("sinfo", "-h", "-o%t", env=env, status=None).stdout == "idle\n"

        serve("munged", "-F", "-f", *(f"--{key}={folder / name}" for key, name in files.items()))
        _wait_for((folder / "munge").exists, folder / "log")
        serve("slurmctld", "-D")
        serve("slurmd", "-D")
        _wait_for(is_idle, folder / "log")
        yield env
