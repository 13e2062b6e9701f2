"""An `ngraph-opt` for lit that starts at once. Importing xDSL would take most of each of hundreds of runs.

`serve` imports it once, and forks for each run. The script that stands in for the command hands over its
arguments, environment, folder and streams. pytest runs the real command.
"""

import marshal
import os
import socket
import sys


def run(address, arguments):
    with socket.socket(socket.AF_UNIX) as line:
        line.connect(address)
        socket.send_fds(line, [b"!"], [0, 1, 2])
        line.sendall(marshal.dumps((arguments, dict(os.environ), os.getcwd())))
        line.shutdown(socket.SHUT_WR)
        return (line.recv(1) or sys.exit("ngraph-opt crashed"))[0]


def serve(listener):
    """Until standard input closes."""
    import gc
    import select
    import signal

    from ngraph.tools.opt import main

    gc.freeze()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while sys.stdin not in select.select([listener, sys.stdin], [], [])[0]:
        with listener.accept()[0] as line:
            if not os.fork():
                signal.signal(signal.SIGCHLD, signal.SIG_DFL)
                _answer(line, main)


def _answer(line, main):
    for number, stream in enumerate(socket.recv_fds(line, 1, 3)[1]):
        os.dup2(stream, number)
    # The old objects remember whether the server's own streams could seek.
    sys.stdin, sys.stdout = os.fdopen(0, closefd=False), os.fdopen(1, "w", closefd=False)
    arguments, environment, folder = marshal.loads(line.makefile("rb").read())
    os.environ.clear()
    os.environ.update(environment)
    os.chdir(folder)
    sys.argv = ["ngraph-opt", *arguments]
    try:
        status = main()
    except SystemExit as stop:  # argparse's
        status = stop.code or 0
    sys.stdout.flush()
    line.send(bytes([status]))
    os._exit(0)


if __name__ == "__main__":
    if sys.argv[1].isdecimal():
        with socket.socket(fileno=int(sys.argv[1])) as inherited:
            serve(inherited)
    else:
        sys.exit(run(sys.argv[1], sys.argv[2:]))
