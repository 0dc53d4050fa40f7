"""`steadysync up`, as a user runs it."""

import contextlib
import os
import re
import signal
import socket
import subprocess
import sys

import httpx
import psutil
import psycopg
import pytest
from dotenv import dotenv_values

from steadysync_cli.stack.ports import HOST, free_port
from tests.harness import Client, wait_until
from tests.harness.checkout import ROOT, output_of

COMMAND = [sys.executable, "-m", "steadysync_cli"]


class Up:
    def __init__(self, folder, arguments, variables):
        self.log, self.env_file = folder / "output", folder / ".steadysync/env"
        with self.log.open("w") as log:
            self.process = psutil.Popen(
                [*COMMAND, "up", *arguments], cwd=folder, stdout=log, stderr=log, env=os.environ | variables
            )

    def wait_ready(self):
        wait_until(lambda: "Ctrl-C" in self.log.read_text() or self.process.poll() is not None, 120)
        assert self.process.poll() is None, self.log.read_text()
        self.settings = dotenv_values(self.env_file)
        return self

    def child(self, word):
        for child in self.process.children():
            with contextlib.suppress(psutil.NoSuchProcess):
                if any(part.endswith(word) for part in child.cmdline()):
                    return child
        return None

    def end(self, number):
        """Send the signal, and wait until no process of the stack is left. Returns the exit status."""
        children = self.process.children(recursive=True)
        self.process.send_signal(number)
        status = self.process.wait(60)
        wait_until(lambda: not [child for child in children if is_alive(child)])
        return status


def is_alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@pytest.fixture
def up(tmp_path):
    started = []

    def start(*arguments, **variables):
        started.append(Up(tmp_path, arguments, variables))
        return started[-1]

    yield start
    for stack in started:
        if stack.process.poll() is None:
            stack.end(signal.SIGKILL)


def refusal(folder, *arguments, **variables):
    command = [*COMMAND, "up", *arguments]
    refused = subprocess.run(command, cwd=folder, env=os.environ | variables, capture_output=True, text=True)
    assert refused.returncode == 1
    assert "Traceback" not in refused.stderr
    return refused.stderr


def test_the_first_sync_of_the_manual_outlives_every_kind_of_death(up, tmp_path, source_url, receiver):
    manual = (ROOT / "docs/getting-started.md").read_text()
    (tmp_path / "sync.yaml").write_text(re.search(r"```yaml\n(.*?)```", manual, re.DOTALL)[1])
    with psycopg.connect(source_url) as db:
        db.execute(re.search(r"```sql\n(.*?)```", manual, re.DOTALL)[1])
    # What a shell that is set up for another installation would hold.
    first = up(STEADYSYNC_TOPIC_PREFIX="other", STEADYSYNC_KAFKA_PROPERTIES='{"security.protocol": "SSL"}').wait_ready()
    assert first.env_file.stat().st_mode & 0o777 == 0o600
    assert sorted(name.removeprefix("STEADYSYNC_") for name in first.settings) == [
        *("ALLOWED_NETWORKS", "API_KEY", "DATABASE_URL", "KAFKA_BOOTSTRAP_SERVERS", "OPERATOR_KEY", "SECRET_KEY"),
        *("SINGER_DIR", "SINGER_HIDDEN", "URL"),
    ]
    with httpx.Client(follow_redirects=True, trust_env=False) as browser:
        assert browser.get(re.search(r"Console +(\S+)", first.log.read_text())[1]).status_code == 200
    assert "already running" in refusal(tmp_path)

    own = os.environ | {"APP_DATABASE_URL": source_url, "HOOK_URL": receiver.url, "HOOK_SECRET": receiver.secret}
    output_of(*COMMAND, "apply", "sync.yaml", "--publish", cwd=tmp_path, env=own)
    wait_until(lambda: len(receiver.data) == 2)

    for word in ("postgres", "runner"):
        dead = first.child(word)
        dead.kill()
        wait_until(lambda word=word, dead=dead: first.child(word) not in (None, dead))
        assert f"{word} was ended by signal 9" in first.log.read_text()
    first.end(signal.SIGKILL)

    second = up().wait_ready()
    assert second.settings == first.settings
    with psycopg.connect(source_url) as db:
        db.execute("INSERT INTO contacts (id, email, first_name) VALUES (3, 'new@example.com', 'New')")
    wait_until(lambda: len(receiver.data) == 3)
    with Client(second.settings["STEADYSYNC_URL"], second.settings["STEADYSYNC_API_KEY"]) as client:
        assert {run["trigger"] for run in client.runs("contacts")} == {"schedule"}
    assert second.end(signal.SIGTERM) == 0
    assert not second.env_file.exists()


def test_only_the_chosen_services_run_and_a_stop_while_starting_harms_nothing(up):
    interrupted = up()
    wait_until(lambda: interrupted.child("kafka.Kafka"))
    assert not interrupted.env_file.exists()
    assert interrupted.end(signal.SIGINT) == 0

    port = free_port()
    stack = up("--only", "api", "--port", str(port)).wait_ready()
    assert [name for name in ("api", "scheduler", "runner", "health") if stack.child(name)] == ["api"]
    with Client(f"http://{HOST}:{port}", stack.settings["STEADYSYNC_OPERATOR_KEY"]) as operator:
        assert [workspace["name"] for workspace in operator.items("/workspaces")] == ["default"]
    assert stack.end(signal.SIGINT) == 0


def test_what_cannot_work_is_named(tmp_path):
    assert 'no service "runer"' in refusal(tmp_path, "--only", "runer")
    assert "STEADYSYNC_LEASE_TIME" in refusal(tmp_path, STEADYSYNC_LEASE_TIME="soon")
    with socket.create_server((HOST, 0)) as taken:
        port = taken.getsockname()[1]
        assert f"Port {port} is in use" in refusal(tmp_path, "--port", str(port))
    (tmp_path / "file").touch()
    assert "file cannot be used" in refusal(tmp_path, "--dir", "file")
    (tmp_path / "env").write_text("mine")
    assert "its env is in the way" in refusal(tmp_path, "--dir", ".")
    assert (tmp_path / "env").read_text() == "mine"
