"""A stdio server that joins its pipes to a test's loopback port: `relay.py PORT [HABIT...]`.

It first reports the ids of its processes, and it exits with an error when the test hangs up.
"""

import os
import signal
import socket
import sys
import threading
import time

port, habits = int(sys.argv[1]), sys.argv[2:]
processes = [os.getpid()]

if "noisy" in habits:
    print("Server listening on stdio", flush=True)
    print("loading a plugin\n" * 12_000, "x" * 100_000, file=sys.stderr, flush=True)

if "stubborn" in habits:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)

if "forks" in habits:
    if not (child := os.fork()):
        os.setsid()
        time.sleep(300)
        os._exit(0)
    processes.append(child)

test = socket.create_connection(("127.0.0.1", port))
test.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
test.sendall(f"{processes}\n".encode())


def copy_input() -> None:
    while chunk := os.read(0, 65536):
        test.sendall(chunk)
    if "stubborn" not in habits:
        os._exit(0)


threading.Thread(target=copy_input, daemon=True).start()
while chunk := test.recv(65536):
    sys.stdout.buffer.write(chunk)
    sys.stdout.buffer.flush()
os._exit(1)
