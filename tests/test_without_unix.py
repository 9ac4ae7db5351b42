"""All but the daemon works without what Windows lacks. No test runs on Windows itself."""

import subprocess
import sys

import numpy as np

WITHOUT_UNIX = """
import os, select, signal, socket, sys
# These tell the platform by its name, and would not use on Windows what is taken away here.
import asyncio, concurrent.futures.process, concurrent.futures.thread, subprocess
import numba, pandas, platformdirs, psutil, zmq

for name in ("fcntl", "grp", "pty", "pwd", "resource", "syslog", "termios", "tty"):
    sys.modules[name] = None
for module, names in {
    os: "O_CLOEXEC O_DIRECTORY O_NOFOLLOW O_NONBLOCK chown fchmod fchown fdatasync fork getegid geteuid "
    "getgid getuid killpg mkfifo posix_fadvise pread pwrite register_at_fork sched_getaffinity setsid "
    "statvfs sysconf",
    select: "epoll poll",
    signal: "SIGALRM SIGCHLD SIGHUP SIGKILL SIGPIPE SIGQUIT SIGUSR1 alarm pause pthread_sigmask setitimer",
    socket: "AF_UNIX",
}.items():
    for name in names.split():
        vars(module).pop(name, None)

def refuse_folders(event, arguments):
    if event == "open" and isinstance(arguments[0], str | os.PathLike) and os.path.isdir(arguments[0]):
        raise PermissionError(13, "Permission denied", arguments[0])

sys.addaudithook(refuse_folders)
"""
MODELS = """
import numpy as np, somstream
from somstream.files.tables.source import ReadOptions
from somstream.files.tables.table import read_table

x = read_table(sys.argv[1] + "/x.csv", ReadOptions(), print, max_rows=1000).batch.samples.values
y = np.arange(len(x)) % 2
for model, labels in [(somstream.SOM(), []), (somstream.LVQ(), [y]), (somstream.ASSOM(), [])]:
    model.learn(x, *labels)
    version = model.publish()
    for _ in range(2):
        model.save(sys.argv[1] + "/model")
    assert somstream.load(sys.argv[1] + "/model").publish() == version
"""


def run(program, *arguments):
    return subprocess.check_output([sys.executable, "-c", WITHOUT_UNIX + program, *arguments], text=True)


def test_the_command_gives_help():
    assert "serve" in run("from somstream.cli import main; main()", "--help")


def test_models_learn_from_a_file_and_are_saved_and_loaded(tmp_path):
    np.savetxt(tmp_path / "x.csv", np.random.default_rng(0).normal(size=(200, 8)), delimiter=",")
    run(MODELS, tmp_path)
    assert {path.name for path in tmp_path.iterdir()} == {"x.csv", "model"}
