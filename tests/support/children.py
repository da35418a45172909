"""Commands in real processes, forked from one that has imported PyTorch already."""

import functools
import multiprocessing
import os
import signal
import socket
import sys
from contextlib import ExitStack, contextmanager, suppress
from multiprocessing import forkserver
from unittest import mock

import torch

PATIENCE = 120  # seconds, after which a command has hung
PRELOADED = ["torch._dynamo", "matplotlib.figure", "segfast.__main__", "segfast.training.demo", "tests.support.mishaps"]


@functools.cache
def _context():
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(PRELOADED)
    with mock.patch.dict(os.environ, OMP_NUM_THREADS="1", GLOO_SOCKET_IFNAME="lo"):
        os.environ.pop("TRITON_INTERPRET", None)
        forkserver.ensure_running()
    return context


def _live(work, log, variables, preparations):
    os.setsid()
    signal.signal(signal.SIGINT, signal.default_int_handler)
    os.environ.update(variables)
    for stream in (1, 2):
        os.dup2(os.open(log, os.O_WRONLY | os.O_CREAT | os.O_APPEND), stream)
    sys.stdout.reconfigure(line_buffering=True)
    for prepare in preparations:
        prepare()
    work()


class Child:
    """`work` in a process group of its own, after each of `preparations`."""

    def __init__(self, work, log, preparations=(), variables=None):
        self.log = log
        self.process = _context().Process(target=_live, args=(work, log, variables or {}, preparations))
        self.process.start()

    def __enter__(self):
        return self

    def __exit__(self, *error):
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.join()

    def finish(self):
        """Its exit code and what it printed."""
        self.process.join(PATIENCE)
        printed = self.log.read_text()
        assert self.process.exitcode is not None, f"hung after: {printed}"
        assert "Traceback" not in printed, printed
        return self.process.exitcode, printed


@contextmanager
def as_ranks(works, logs, preparations):
    """Children with the environment that torchrun gives its workers. All of them listen on loopback only."""
    with socket.create_server(("127.0.0.1", 0)) as listener, ExitStack() as stack:
        port = listener.getsockname()[1]
        store = torch.distributed.TCPStore(
            "127.0.0.1", port, is_master=True, wait_for_workers=False, master_listen_fd=os.dup(listener.fileno())
        )
        shared = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(store.port), "TORCHELASTIC_USE_AGENT_STORE": "True"}
        shared |= dict.fromkeys(("WORLD_SIZE", "LOCAL_WORLD_SIZE"), str(len(works)))
        yield [
            stack.enter_context(Child(*each, shared | dict.fromkeys(("RANK", "LOCAL_RANK"), str(rank))))
            for rank, each in enumerate(zip(works, logs, preparations, strict=True))
        ]


def torchrun(*arguments):
    """The launcher itself, with its store on a loopback socket where it would listen on every address."""
    from torch.distributed import run
    from torch.distributed.elastic.rendezvous import static_tcp_rendezvous as rendezvous

    listener = socket.create_server(("127.0.0.1", 0))
    port = listener.getsockname()[1]
    rendezvous.TCPStore = functools.partial(rendezvous.TCPStore, master_listen_fd=listener.detach())
    run.main(["--nproc-per-node=2", "--master-addr=127.0.0.1", f"--master-port={port}", *map(str, arguments)])
