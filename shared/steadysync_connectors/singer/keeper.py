"""Runs one program under limits, and ends it and all its children once the service lets go or dies.

This is a script. It is started for each program, so it imports little, and nothing of Steadysync's.

    keeper.py LIFELINE MEMORY_BYTES SECONDS FOLDER WRITES [HIDDEN]... -- PROGRAM [ARGUMENT]...

LIFELINE is a socket's descriptor. The keeper writes one line to it: the program's exit code, or `time`. The kernel
closes the service's end even after a SIGKILL. The program cannot read the HIDDEN paths, but for the folder that it is
installed in. It writes `anywhere`, or only in its `own` FOLDER. Paths must be real ones, without links.
"""

import contextlib
import ctypes
import io
import os
import resource
import select
import signal
import struct
import sys
import time

_PR_SET_PDEATHSIG, _PR_CAPBSET_DROP, _PR_SET_CHILD_SUBREAPER, _PR_SET_NO_NEW_PRIVS = 1, 24, 36, 38
_CAP_SYS_PTRACE, _CAP_SYS_ADMIN, _CAP_PERFMON = 19, 21, 38
_LANDLOCK_CREATE_RULESET, _LANDLOCK_ADD_RULE, _LANDLOCK_RESTRICT_SELF = 444, 445, 446
_LANDLOCK_READ_FILE, _LANDLOCK_REFER, _LANDLOCK_RULE_PATH_BENEATH = 1 << 2, 1 << 13, 1
_LANDLOCK_WRITE_FILE, _LANDLOCK_MAKE_DIR, _LANDLOCK_MAKE_REG = 1 << 1, 1 << 7, 1 << 8
_LANDLOCK_WRITE = _LANDLOCK_WRITE_FILE | _LANDLOCK_MAKE_DIR | _LANDLOCK_MAKE_REG
_libc = ctypes.CDLL(None)


def _prctl(option: int, value: int) -> None:
    if sys.platform == "linux":
        _libc.prctl(option, *map(ctypes.c_ulong, (value, 0, 0, 0)))


def _is_within(path: str, folders: list[str]) -> bool:
    return any(os.path.commonpath([path, folder]) == folder for folder in folders)


def _all_but(hidden: list[str]) -> list[str]:
    """Landlock can only allow. So these are the neighbours of each hidden path, and of each folder above one."""
    above = {path.rsplit("/", depth)[0] or "/" for path in hidden for depth in range(1, path.count("/") + 1)}
    found = []
    for folder in above:
        if not _is_within(folder, hidden):
            with contextlib.suppress(OSError):
                found += [entry.path for entry in os.scandir(folder) if not entry.is_symlink()]
    return list(set(found) - above - set(hidden))


def _readable(hidden: list[str], own_folder: str, program: str) -> list[str]:
    """Other programs' folders hold other workspaces' credentials. Their names differ from ours only at the end."""
    prefix, programs = own_folder[: own_folder.rindex("-") + 1], program.rpartition("/")[0]
    others = [path for path in _all_but([*hidden, own_folder]) if not path.startswith(prefix)]
    return [*others, own_folder, *([programs] if _is_within(programs, hidden) else [])]


def _confine(readable: list[str], writable: str) -> None:
    """Enter a Landlock domain that can read only the files under these paths, and write only under that one.

    In a domain, a process cannot read the memory or the environment of one outside it. Kernels before 5.19 refuse it.
    """
    for capability in (_CAP_SYS_PTRACE, _CAP_SYS_ADMIN, _CAP_PERFMON):
        _prctl(_PR_CAPBSET_DROP, capability)  # With these, a program that runs as root could read them all the same.
    attributes = struct.pack("=Q", _LANDLOCK_READ_FILE | _LANDLOCK_WRITE | _LANDLOCK_REFER)
    ruleset = _libc.syscall(_LANDLOCK_CREATE_RULESET, attributes, ctypes.c_size_t(len(attributes)), 0)
    if ruleset < 0:
        return
    # Without the right to refer, no file could be moved to another folder.
    rights = [("/", _LANDLOCK_REFER), (writable, _LANDLOCK_WRITE), (os.devnull, _LANDLOCK_WRITE_FILE)]
    for path, right in [*rights, *((path, _LANDLOCK_READ_FILE) for path in readable)]:
        with contextlib.suppress(OSError):
            rule = struct.pack("=Qi", right, descriptor := os.open(path, os.O_PATH | os.O_NOFOLLOW))
            _libc.syscall(_LANDLOCK_ADD_RULE, ruleset, _LANDLOCK_RULE_PATH_BENEATH, rule, 0)
            os.close(descriptor)
    if _libc.syscall(_LANDLOCK_RESTRICT_SELF, ruleset, 0):
        raise OSError("Landlock refused to confine it.")


def _become(command: list[str], memory_bytes: int, folder: str, writes: str, hidden: list[str]) -> None:
    os.setpgid(0, 0)
    # Not RLIMIT_AS: Go, Java and Node reserve far more address space than they use.
    resource.setrlimit(resource.RLIMIT_DATA, (memory_bytes, memory_bytes))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # A core dump would hold its credentials.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)  # Python ignores these, and the program would inherit that.
    _prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    _prctl(_PR_SET_NO_NEW_PRIVS, 1)
    if sys.platform == "linux":
        with contextlib.suppress(OSError):
            # If the machine runs out of memory, the kernel then picks the program and not the service.
            os.write(os.open("/proc/self/oom_score_adj", os.O_WRONLY), b"1000")
        _confine(_readable(hidden, folder, command[0]), folder if writes == "own" else "/")
    os.execv(command[0], command)


def _start(command: list[str], memory_bytes: int, folder: str, writes: str, hidden: list[str]) -> int:
    if (pid := os.fork()) == 0:
        try:
            _become(command, memory_bytes, folder, writes, hidden)
        except (OSError, ValueError) as error:
            os.write(2, f"It could not be started: {error}\n".encode())
        os._exit(127)
    with contextlib.suppress(OSError):
        os.setpgid(pid, pid)  # Here too, or the group might not exist yet when it is to be killed.
    return pid


def _children() -> list[int]:
    found = []
    for entry in os.scandir("/proc") if sys.platform == "linux" else ():
        with contextlib.suppress(OSError, ValueError), io.FileIO(f"/proc/{int(entry.name)}/stat") as stat:
            if int(stat.read().rpartition(b")")[2].split()[1]) == os.getpid():
                found.append(int(entry.name))
    return found


def _end_all(group: int | None) -> None:
    """Descendants that have left the group become our children as their parents die."""
    if group:
        with contextlib.suppress(OSError):
            os.killpg(group, signal.SIGKILL)
    with contextlib.suppress(ChildProcessError):
        while True:
            if os.waitpid(-1, os.WNOHANG)[0] == 0:
                for pid in _children():
                    os.kill(pid, signal.SIGKILL)
                os.wait()


def _watch(lifeline: int, signals: int, pid: int, seconds: float) -> str | None:
    """How the program ended. None if the service let go first."""
    deadline = time.monotonic() + seconds
    while ready := select.select([lifeline, signals], [], [], max(deadline - time.monotonic(), 0))[0]:
        if lifeline in ready:
            return None
        os.read(signals, 4096)
        while (ended := os.waitpid(-1, os.WNOHANG))[0]:
            if ended[0] == pid:
                return str(os.waitstatus_to_exitcode(ended[1]))
    return "time"


def main() -> None:
    given, memory_bytes, seconds, folder, writes, *rest = sys.argv[1:]
    hidden, command = rest[: rest.index("--")], rest[rest.index("--") + 1 :]
    lifeline = os.dup(int(given))  # The program does not inherit the copy, and its number is low enough for select().
    os.close(int(given))
    signals, wakeup = os.pipe()
    os.set_blocking(wakeup, False)
    signal.set_wakeup_fd(wakeup, warn_on_full_buffer=False)
    # A signal to all of a service's processes must leave the keeper to clean up after them.
    for number in (signal.SIGCHLD, signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, lambda *_: None)
    _prctl(_PR_SET_CHILD_SUBREAPER, 1)
    pid = _start(command, int(memory_bytes), folder, writes, hidden)
    for stream in range(3):
        os.dup2(os.open(os.devnull, os.O_RDWR), stream)
    ending = _watch(lifeline, signals, pid, float(seconds))
    # After a clean exit, a child such as `tee` may still have output to pass on.
    if ending != "0":
        _end_all(pid)
    if ending:
        with contextlib.suppress(OSError):
            os.write(lifeline, f"{ending}\n".encode())
            os.read(lifeline, 1)
    _end_all(None)
    os.execv("/bin/rm", ["rm", "-rf", "--", folder])


if __name__ == "__main__":
    main()
