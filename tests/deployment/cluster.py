"""A single-node Slurm cluster. Its daemons bind every address, so it has a network namespace."""

import os
import socket
import subprocess
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from tests.deployment.utils import run_command, wait_until

SLURM_CONFIGURATION = """\
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmUser=root
AuthInfo=socket={state_directory}/munge.socket,cred_expire=10
StateSaveLocation={state_directory}/state
SlurmdSpoolDir={state_directory}/spool
SlurmctldPidFile={state_directory}/slurmctld.pid
SlurmdPidFile={state_directory}/slurmd.pid
SlurmctldLogFile={state_directory}/slurmctld.log
SlurmdLogFile={state_directory}/slurmd.log
MailProg=/bin/true
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
SchedulerParameters=sched_interval=2,batch_sched_delay=0
SlurmdParameters=config_overrides
GresTypes=gpu
NodeName={host} NodeAddr=127.0.0.1 CPUs=2 RealMemory=16000 Gres=gpu:1
PartitionName=main Nodes=ALL Default=YES State=UP
"""
# A placeholder GPU that Slurm can schedule, but that CUDA cannot use.
GRES_CONFIGURATION = "Name=gpu File=/dev/null Flags=nvidia_gpu_env\n"


@dataclass
class Cluster:
    prefix: list[str]

    def run_command(self, *command, **options):
        return run_command(*self.prefix, *command, **options)

    def wait_for_jobs(self):
        wait_until(lambda: not self.run_command("squeue", "--noheader"))

    def get_job(self, job_id):
        """Return the fields of `scontrol show job`."""
        fields = self.run_command("scontrol", "show", "job", job_id).split()
        return dict(field.split("=", 1) for field in fields if "=" in field)


@contextmanager
def start_single_node_cluster(state_directory: Path):
    host = socket.gethostname().partition(".")[0]
    (state_directory / "slurm.conf").write_text(
        SLURM_CONFIGURATION.format(host=host, state_directory=state_directory)
    )
    (state_directory / "gres.conf").write_text(GRES_CONFIGURATION)
    (key_path := state_directory / "munge.key").touch(0o600)
    key_path.write_bytes(os.urandom(128))

    with ExitStack() as stack:

        def start_daemon(*command):
            with (state_directory / "daemons.log").open("a") as log:
                process = stack.enter_context(subprocess.Popen(command, stdout=log, stderr=log))
            stack.callback(process.terminate)
            return process

        file_options = [
            f"--{name}-file={state_directory}/munge.{name}" for name in ("key", "pid", "seed")
        ]
        munge_command = (
            "munged",
            "--foreground",
            f"--socket={state_directory}/munge.socket",
            *file_options,
        )
        munge_process = start_daemon("unshare", "--net", *munge_command)
        wait_until((state_directory / "munge.socket").exists, 60)
        namespace_prefix = "nsenter", f"--net=/proc/{munge_process.pid}/ns/net"
        cluster = Cluster([*namespace_prefix, "env", f"SLURM_CONF={state_directory}/slurm.conf"])
        cluster.run_command("ip", "link", "set", "lo", "up")
        # Slurm resolves names only if the host has an address besides 127.0.0.1.
        cluster.run_command("ip", "address", "add", "127.0.0.2/8", "dev", "lo")
        start_daemon(*cluster.prefix, "slurmctld", "-D")
        start_daemon(*cluster.prefix, "slurmd", "-D")
        wait_until(lambda: "idle" in cluster.run_command("sh", "-c", "sinfo || true"), 60)
        try:
            yield cluster
        finally:
            cluster.run_command("scancel", "--partition=main")
            cluster.wait_for_jobs()
