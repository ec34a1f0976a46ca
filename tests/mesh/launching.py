"""Starts real ranks on loopback."""

import os
import subprocess
import sys

TORCHRUN = "-m torch.distributed.run --standalone --local-addr 127.0.0.1 --nproc-per-node 2"
LOOPBACK = {"GLOO_SOCKET_IFNAME": "lo", "NCCL_SOCKET_IFNAME": "lo"}


def run_on_two_ranks(script, *arguments):
    command = [sys.executable, *TORCHRUN.split(), script, *arguments]
    subprocess.run(command, env=os.environ | LOOPBACK, check=True, timeout=300)
