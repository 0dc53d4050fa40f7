"""A tap or target for tests, on the Singer specification's command line. Its config names a file of steps:

An object is printed as a message, and text as it is. A list is one of the functions below, with its arguments.
"""

import contextlib
import json
import os
import signal
import sys


def echo():
    """As a target does, once its input has ended."""
    print(json.dumps([message for message in call["input"] if message["type"] == "STATE"][-1]["value"]))


def daemon(path):
    """Leaves a process behind, in a session of its own."""
    if (pid := os.fork()) == 0:
        os.setsid()
        os.closerange(0, 3)
        signal.pause()
    write(path, f"{os.getpid()} {pid}\n")


def write(path, text):
    with open(path, "a") as file:  # noqa: PTH123
        file.write(text)


def try_reading(*paths):
    """Prints a record for each file that it can read."""
    for path in paths:
        with contextlib.suppress(OSError), open(path) as file:  # noqa: PTH123
            print(json.dumps({"type": "RECORD", "stream": "people", "record": {"id": file.read()}}))


def load(path):
    with open(path) as file:  # noqa: PTH123
        return json.load(file)


STEPS = {
    "echo": echo,
    "daemon": daemon,
    "write": write,
    "try_reading": try_reading,
    "exit": sys.exit,
    "hang": signal.pause,
    "die": lambda: os.kill(os.getpid(), signal.SIGKILL),
    "log": lambda text: print(text, file=sys.stderr),
    "allocate": bytearray,
}
arguments = [word for word in sys.argv[1:] if word != "--discover"]
call = {option[2:]: load(path) for option, path in zip(arguments[::2], arguments[1::2], strict=True)}
script = load(call["config"]["script"])
if "--discover" in sys.argv and script["catalog"]:
    print(json.dumps(script["catalog"], indent=2))
    sys.exit()
if "--discover" not in sys.argv:
    call |= {"input": [json.loads(line) for line in sys.stdin], "environment": dict(os.environ), "argv": sys.argv}
    write(call["config"]["calls"], json.dumps(call | {"mode": os.stat(arguments[1]).st_mode & 0o777}) + "\n")  # noqa: PTH116
for step in script["steps"]:
    if isinstance(step, list):
        STEPS[step[0]](*step[1:])
    else:
        print(step if isinstance(step, str) else json.dumps(step) + "\n", end="", flush=True)
