"""A Python that starts in a moment, because it is forked from one that has done the imports.

`quick_python()` is an executable that stands in for the interpreter. It hands its arguments,
environment, folder and open files to the preloaded process, passes signals on, and ends as the fork
ends. Within a fork it is `sys.executable`, so ranks and launchers' workers start quickly too.
"""

import atexit
import fcntl
import gc
import json
import os
import resource
import runpy
import select
import shlex
import signal
import socket
import subprocess
import sys
import tempfile
import threading
from contextlib import suppress
from functools import cache
from importlib import import_module
from pathlib import Path

PRELOADED = (
    *("ovnni.cli.main", "ovnni.cli.train", "ovnni.cli.settings", "ovnni.report.tracking"),
    *("ovnni.workflows.train", "sklearn.datasets", "torch._dynamo", "torch.distributed.run"),
)
"""Only imported. A fork of a process in which torch has computed on several threads hangs."""
PASSED_ON = (signal.SIGHUP, signal.SIGINT, signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2)
MAX_FILES = 64
FIRST_SPARE_FILE = 512


@cache
def quick_python():
    import torch

    if sys.platform != "linux" or torch.cuda.is_available():
        return sys.executable  # Neither macOS's frameworks nor CUDA survive a fork.
    folder = tempfile.TemporaryDirectory()  # A socket's path must be short, and pytest's are not.
    address, executable = Path(folder.name, "socket"), Path(folder.name, "python")
    client = shlex.join([sys.executable, "-I", "-S", __file__, "ask", str(address)])
    executable.write_text(f'#!/bin/sh\nexec {client} "$@"\n')
    executable.chmod(0o700)
    if not os.access(executable, os.X_OK):  # Some systems run nothing from temporary folders.
        return sys.executable
    server = subprocess.Popen(
        [sys.executable, __file__, "serve", address, executable],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        cwd=folder.name,
    )
    assert server.stdout.readline() == b"ready\n", "The preloaded process failed to start."
    atexit.register(folder.cleanup)
    atexit.register(server.communicate)
    return str(executable)


def ask(address, *arguments):
    """Stands in for the fork, towards whoever started it."""
    if "submitit.local._local" in arguments:  # It names its job after its own process id.
        os.execv(sys.executable, [sys.executable, *arguments])
    files = [int(path.name) for path in Path("/proc/self/fd").iterdir() if os.path.lexists(path)]
    request = {
        "arguments": arguments,
        "environment": dict(os.environ),
        "folder": str(Path.cwd()),
        "files": files,
        "file_size_limit": resource.getrlimit(resource.RLIMIT_FSIZE),
    }
    signal.pthread_sigmask(signal.SIG_BLOCK, PASSED_ON)  # Until there is a fork to get them.
    connection = socket.socket(socket.AF_UNIX)
    connection.connect(address)
    socket.send_fds(connection, [b"."], files)
    connection.sendall(json.dumps(request).encode() + b"\n")
    replies = connection.makefile()
    fork = int(replies.readline())

    def pass_on(number, _):
        with suppress(ProcessLookupError):
            os.kill(fork, number)

    for number in PASSED_ON:
        signal.signal(number, pass_on)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, PASSED_ON)
    status = int(replies.readline())
    if status < 0:
        if -status != signal.SIGKILL:
            signal.signal(-status, signal.SIG_DFL)
        signal.raise_signal(-status)
    sys.exit(status)


def serve(address, executable):
    """Returns only in a fork, with the arguments that it is to run."""
    gc.disable()
    for name in PRELOADED:
        import_module(name)
    import shortcuts

    shortcuts.take(draws_each_figure_once=False)
    gc.freeze()
    gc.enable()
    sys.executable = executable
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(address)
        listener.listen()
        print("ready", flush=True)
        while True:
            readable, *_ = select.select([listener, sys.stdin], [], [])
            with suppress(ChildProcessError):
                while os.waitpid(-1, os.WNOHANG)[0]:
                    pass
            if sys.stdin in readable:
                os._exit(0)  # The tests have ended, even if by kill -9.
            connection, _ = listener.accept()
            if not os.fork():
                break
            connection.close()
    _, files, *_ = socket.recv_fds(connection, 1, MAX_FILES)
    with connection.makefile() as lines:
        request = json.loads(lines.readline())
    if fork := os.fork():
        for file in files:
            os.close(file)
        _supervise(fork, connection)
    connection.close()
    _take_over(request, files)
    return request["arguments"]


def _supervise(fork, connection):
    def kill_with_the_client():
        with suppress(OSError):
            connection.recv(1)
        with suppress(ProcessLookupError):
            os.kill(fork, signal.SIGKILL)

    threading.Thread(target=kill_with_the_client, daemon=True).start()
    with suppress(OSError):
        connection.sendall(b"%d\n" % fork)
    status = os.waitstatus_to_exitcode(os.waitpid(fork, 0)[1])
    with suppress(OSError):
        connection.sendall(b"%d\n" % status)
    os._exit(0)


def _take_over(request, files):
    """Gives this process what a new one would have inherited, and random states of its own."""
    import numpy as np
    import torch

    spares = [fcntl.fcntl(file, fcntl.F_DUPFD, FIRST_SPARE_FILE) for file in files]
    for file in files:
        os.close(file)
    for spare, number in zip(spares, request["files"], strict=True):
        os.dup2(spare, number)
        os.close(spare)
    os.chdir(request["folder"])
    os.environ.clear()
    os.environ.update(request["environment"])
    resource.setrlimit(resource.RLIMIT_FSIZE, request["file_size_limit"])
    folders = os.environ.get("PYTHONPATH", "").split(os.pathsep)
    sys.path[:1] = [request["folder"], *filter(None, folders)]
    np.random.seed()
    torch.seed()


def run(arguments):
    """As the interpreter would, for the forms of command line that the tests lead to."""
    while arguments[0] not in ("-c", "-m"):
        if arguments.pop(0) == "-u":
            sys.stdout.reconfigure(write_through=True)
    kind, program, *sys.argv[1:] = arguments
    if kind == "-m":
        runpy.run_module(program, run_name="__main__", alter_sys=True)
    else:
        exec(program, {"__name__": "__main__"})


def serve_and_run(address, executable):
    """A fork ends right after its exit handlers. To free every object, as the interpreter would
    next, it would first have to copy all the memory that it shares with the preloaded process."""
    status = None

    @atexit.register  # Before the libraries' handlers, so it runs after them.
    def end():
        if isinstance(status, int):
            sys.stdout.flush()
            sys.stderr.flush()
            os._exit(status)

    try:
        run(serve(address, executable))
        status = 0
    except SystemExit as stop:
        status = 0 if stop.code is None else stop.code
        raise


if __name__ == "__main__":
    if sys.argv[1] == "ask":
        ask(*sys.argv[2:])
    else:
        serve_and_run(*sys.argv[2:])
