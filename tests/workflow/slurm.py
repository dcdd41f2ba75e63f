"""A real one-node SLURM with two fake GPUs, in a separate network namespace. Needs root."""

import os
import shutil
import socket
import stat
import subprocess
import time
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

CONFIGURATION = """
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmUser=root
AuthInfo=socket={directory}/munge.sock
StateSaveLocation={directory}/state
SlurmdSpoolDir={directory}/spool
SlurmctldPidFile={directory}/slurmctld.pid
SlurmdPidFile={directory}/slurmd.pid
SlurmctldLogFile={directory}/slurmctld.log
SlurmdLogFile={directory}/slurmd.log
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_Core_Memory
SchedulerParameters=batch_sched_delay=0
SlurmdParameters=config_overrides
MinJobAge=3600
GresTypes=gpu
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
NodeName={host} NodeAddr=127.0.0.1 CPUs=8 RealMemory=16000 Gres=gpu:fake:2
PreemptType=preempt/partition_prio
PreemptMode=CANCEL
PartitionName=other Nodes=ALL Default=YES
PartitionName=cpu Nodes=ALL
PartitionName=gpu Nodes=ALL
PartitionName=urgent Nodes=ALL PriorityTier=2
"""


def is_available():
    return os.geteuid() == 0 and all(map(shutil.which, ("slurmd", "munged", "ip", "nsenter")))


@dataclass(frozen=True)
class Cluster:
    prefix: list  # puts a command on the cluster's network
    env: dict

    def run_command(self, *command):
        process = subprocess.run(
            [*self.prefix, *command], env=self.env, capture_output=True, text=True
        )
        return process.stdout

    def list_jobs(self):
        """Return each job as a dict of SLURM's fields."""
        lines = self.run_command("scontrol", "--oneliner", "show", "jobs").splitlines()
        return [dict(field.partition("=")[::2] for field in line.split()) for line in lines]


@contextmanager
def start_cluster(directory):
    namespace = f"boldlens-{os.getpid()}"
    _write_configuration(directory)
    cluster = Cluster(
        # `ip netns exec` would hide the cgroup mount from slurmd.
        ["nsenter", f"--net=/run/netns/{namespace}"],
        os.environ
        | {
            "SLURM_CONF": f"{directory}/slurm.conf",
            "PATH": f"{directory}/bin:{os.environ['PATH']}",
        },
    )
    munged = ["munged", "--foreground", "--force", f"--socket={directory}/munge.sock"]
    munged += [f"--{name}-file={directory}/munge.{name}" for name in ("key", "pid", "seed", "log")]
    with ExitStack() as stack:
        subprocess.run(["ip", "netns", "add", namespace], check=True)
        stack.callback(subprocess.run, ["ip", "netns", "delete", namespace])
        subprocess.run([*cluster.prefix, "ip", "link", "set", "lo", "up"], check=True)
        # With 127.0.0.1 alone, getaddrinfo treats IPv4 as not configured.
        subprocess.run(
            [*cluster.prefix, "ip", "address", "add", "127.0.0.2/8", "dev", "lo"], check=True
        )
        for command in (munged, ["slurmctld", "-D"], ["slurmd", "-D"]):
            daemon = subprocess.Popen(
                [*cluster.prefix, *command], env=cluster.env, stderr=subprocess.DEVNULL
            )
            stack.callback(daemon.wait)
            stack.callback(daemon.terminate)
            wait_until((directory / "munge.sock").exists)
        stack.callback(cluster.run_command, "scancel", "--user=root")
        wait_until(lambda: "idle" in cluster.run_command("sinfo"))
        yield cluster


def wait_until(condition, timeout=60, interval=0.05):
    """Poll `condition`, and return its first true value. Times are in seconds."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"timed out after {timeout} s"
        time.sleep(interval)
    return value


def _write_configuration(directory):
    for name in ("state", "spool", "bin"):
        (directory / name).mkdir(parents=True)
    host = socket.gethostname().split(".")[0]
    (directory / "slurm.conf").write_text(CONFIGURATION.format(directory=directory, host=host))
    (directory / "gres.conf").write_text(f"Name=gpu Type=fake File={directory}/gpu[0-1]\n")
    for name, minor in (("gpu0", 3), ("gpu1", 5)):
        os.mknod(directory / name, stat.S_IFCHR | 0o666, os.makedev(1, minor))
    (directory / "munge.key").touch(0o600)
    (directory / "munge.key").write_bytes(os.urandom(128))
    # Snakemake's plugin drops SLURM_CONF before it calls srun.
    (directory / "bin" / "srun").touch(0o755)
    (directory / "bin" / "srun").write_text(
        f'#!/bin/sh\nSLURM_CONF={directory}/slurm.conf exec {shutil.which("srun")} "$@"\n'
    )
