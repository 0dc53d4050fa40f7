"""One run of a tap or a target: its private folder, its pipes, and the errors that its end can mean."""

import asyncio
import contextlib
import fcntl
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from pathlib import Path
from typing import Literal
from weakref import WeakKeyDictionary

from steadysync.contract import ConnectorError, Effect, Json, Unavailable
from steadysync.jsonvalue import encode
from steadysync.model import format_duration
from steadysync.runtime.singer_settings import ProgramSettings
from steadysync_connectors.singer.config import Config

Role = Literal["tap", "target"]

_KEEPER = Path(__file__).with_name("keeper.py")
_CHUNK_BYTES = 256 * 1024
_LOG_BYTES = 64 * 1024
_SHOWN_LOG = 480
_SDK_SIGNALLED = b"Gracefully shutting down..."
"""Programs on Meltano's SDK log this on SIGTERM or SIGINT, and then exit with 0 as if they had finished."""
_NOISE = re.compile(r'^(Traceback \(most recent.*|  File ".*(\n    .*)*|.*\bMETRIC: .*)$', re.MULTILINE)
"""A traceback's frames and Singer's metrics would crowd the cause out of the little that is shown."""
_turns: WeakKeyDictionary[asyncio.AbstractEventLoop, dict[Role, asyncio.Semaphore]] = WeakKeyDictionary()


def not_installed(name: str, limits: ProgramSettings) -> str:
    if not limits.singer_dir:
        return "No Singer program can be used here, because the operator has not set STEADYSYNC_SINGER_DIR."
    installed = ", ".join(limits.installed()[:50]) or "none"
    return f'"{name}" is not installed: ask the operator for `steadysync singer install`. Installed: {installed}.'


class Program:
    """Use it inside `confined`."""

    def __init__(self, name: str, config: Config, limits: ProgramSettings, silence_s: float) -> None:
        self.name = name
        self.folder = Path(tempfile.mkdtemp(prefix="steadysync-singer-")).resolve()
        """Only our user can open it, and it goes when the program does."""
        self.home = self.folder / "home"
        """Also its working folder."""
        self._config, self._limits, self._silence_s = config, limits, silence_s
        self._loop = asyncio.get_running_loop()
        self._keeper: subprocess.Popen[bytes] | None = None
        self._ends = contextlib.ExitStack()
        self._log = bytearray()
        self._input = memoryview(b"")
        self._heard_at = 0.0

    def start(
        self,
        files: Mapping[str, Json],
        arguments: Sequence[str] = (),
        stdin: bytes = b"",
        writes: Literal["anywhere", "own"] = "anywhere",
    ) -> None:
        """Each of `files` is passed as `--NAME PATH`: on the command line, any user could read a secret."""
        limits = self._limits
        if not (executable := limits.executable(self.name)):
            raise ConnectorError(not_installed(self.name, limits))
        self.home.mkdir()
        (self.folder / "tmp").mkdir()
        command = [str(executable), *arguments]
        for option, content in files.items():
            path = self.folder / f"{option}.json"
            path.touch(0o600)
            path.write_bytes(encode(content))
            command += [f"--{option}", str(path)]
        self._lifeline, theirs = socket.socketpair()
        self._lifeline.setblocking(False)
        bounds = [theirs.fileno(), limits.singer_memory_bytes, limits.singer_time_limit.total_seconds(), self.folder]
        hidden = filter(os.path.exists, limits.hidden_paths())
        self._ends.enter_context(self._lifeline)
        with theirs:
            keeper = self._keeper = subprocess.Popen(
                [sys.executable, "-I", "-S", _KEEPER, *map(str, bounds), writes, *hidden, "--", *command],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                bufsize=0,
                cwd=self.home,
                env=self._environment(),
                pass_fds=[theirs.fileno()],
                start_new_session=True,
            )
        assert keeper.stdin and keeper.stdout and keeper.stderr
        self._stdin, self._stdout, self._stderr = keeper.stdin, keeper.stdout, keeper.stderr
        for pipe in (self._stdin, self._stdout, self._stderr):
            os.set_blocking(self._ends.enter_context(pipe).fileno(), False)
        with contextlib.suppress(AttributeError, OSError):
            fcntl.fcntl(self._stdout, fcntl.F_SETPIPE_SZ, _CHUNK_BYTES)
        self._input, self._heard_at = memoryview(stdin), time.monotonic()
        self._loop.add_writer(self._stdin.fileno(), self._feed)
        self._loop.add_reader(self._stderr.fileno(), self._take_log)
        self._ends.callback(self._end_input)
        self._ends.callback(self._loop.remove_reader, self._stderr.fileno())

    def _environment(self) -> dict[str, str]:
        return {
            "PATH": "/usr/local/bin:/usr/bin:/bin",
            "HOME": str(self.home),
            "TMPDIR": str(self.folder / "tmp"),
            "LANG": "C.UTF-8",
            "TZ": "UTC",  # Runners in different zones must read the same values.
            "PYTHONHASHSEED": "0",  # What a tap makes of a set would otherwise differ between runs.
        }

    async def read(self, patience_s: float | None = None) -> bytes | None:
        """More of its output, or none at the end of it. None if nothing came within `patience_s`."""
        ends_at = None if patience_s is None else time.monotonic() + patience_s
        chunk = await self._next(self._stdout.fileno(), ends_at)
        self._heard_at = time.monotonic() if chunk else self._heard_at
        return chunk

    async def finish(self) -> None:
        """After the end of its output. Raises unless it has exited by itself, with 0."""
        ending = (await self._next(self._lifeline.fileno(), None) or b"").decode().strip()
        self._take_log()
        if ending == "time":
            limit = format_duration(self._limits.singer_time_limit)
            raise self.failure(f"was stopped at its time limit of {limit} (STEADYSYNC_SINGER_TIME_LIMIT)")
        if ending == "0" and _SDK_SIGNALLED not in self._log:
            return
        if b"MemoryError" in self._log[-_SHOWN_LOG:]:
            limit = f"{self._limits.singer_memory_bytes >> 20:,} MB"
            raise self.failure(f"ran out of memory at its limit of {limit} (STEADYSYNC_SINGER_MEMORY_BYTES)")
        if ending in ("", "0"):
            raise self.failure("was stopped by a signal")
        code = int(ending)
        raise self.failure(f"exited with code {code}" if code > 0 else f"died of a signal ({signal.strsignal(-code)})")

    def failure(self, what: str, kind: Callable[..., ConnectorError] = Unavailable) -> ConnectorError:
        """The end of its log goes into the private detail, which is stored encrypted and never logged."""
        self._take_log()
        log = self._config.redact(bytes(self._log)).decode(errors="replace")
        log = log.replace("\\n", "\n").replace('\\"', '"')  # Meltano's SDK logs a traceback as one line of JSON.
        log = " ".join(_NOISE.sub("", log).split())
        return kind(f"{self.name} {what}.", private_detail=log[-_SHOWN_LOG:], effect=Effect.UNKNOWN)

    async def close(self) -> None:
        self._ends.close()
        await asyncio.shield(self._loop.run_in_executor(None, self._reap))

    def _reap(self) -> None:
        # A keeper that was killed has not cleaned up.
        if not self._keeper or self._keeper.wait():
            shutil.rmtree(self.folder, ignore_errors=True)

    async def _next(self, descriptor: int, ends_at: float | None) -> bytes | None:
        while True:
            with contextlib.suppress(BlockingIOError):
                return os.read(descriptor, _CHUNK_BYTES)
            self._take_log()
            now = time.monotonic()
            if (left_s := self._heard_at + self._silence_s - now) <= 0:
                raise self.failure(
                    f"was stopped after {self._silence_s:g}s with no output and no log. "
                    "If it needs longer, raise the sync's request_timeout"
                )
            if ends_at is not None and now >= ends_at:
                return None
            readable = asyncio.Event()
            self._loop.add_reader(descriptor, readable.set)
            try:
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(left_s if ends_at is None else min(left_s, ends_at - now)):
                        await readable.wait()
            finally:
                self._loop.remove_reader(descriptor)

    def _take_log(self) -> None:
        with contextlib.suppress(BlockingIOError):
            if not (chunk := os.read(self._stderr.fileno(), _LOG_BYTES)):
                self._loop.remove_reader(self._stderr.fileno())
                return
            self._heard_at = time.monotonic()
            self._log += chunk
            del self._log[:-_LOG_BYTES]

    def _feed(self) -> None:
        try:
            self._input = self._input[os.write(self._stdin.fileno(), self._input[:_CHUNK_BYTES]) :]
            self._heard_at = time.monotonic()
        except BlockingIOError:
            return
        except BrokenPipeError:
            self._end_input()  # Its exit will say why.
        if not self._input:
            self._end_input()

    def _end_input(self) -> None:
        if not self._stdin.closed:
            self._loop.remove_writer(self._stdin.fileno())
            self._stdin.close()


@contextlib.asynccontextmanager
async def confined(name: str, config: Config, role: Role, silence_s: float) -> AsyncIterator[Program]:
    """Waits for a turn. Taps and targets take turns apart, or waiting taps could keep out the targets they wait for."""
    limits = ProgramSettings()
    turns = _turns.setdefault(asyncio.get_running_loop(), {})
    async with turns.setdefault(role, asyncio.Semaphore(limits.singer_programs)):
        try:
            program = Program(name, config, limits, silence_s)
            try:
                yield program
            finally:
                await program.close()
        except OSError as error:
            raise Unavailable(f"{name} could not be run: {error.strerror}.", effect=Effect.UNKNOWN) from None
