"""A whole installation in one folder, on loopback: what `up` and the demo run."""

import contextlib
import os
import secrets
from collections.abc import Sequence
from pathlib import Path
from typing import Self

from pydantic import SecretStr

from steadysync.messaging.topics import create_topics
from steadysync.runtime.settings import Settings
from steadysync.runtime.singer_settings import ProgramSettings
from steadysync.store.migrate import migrate
from steadysync_cli.environment import load_settings
from steadysync_cli.partial_settings import KafkaNeeds
from steadysync_cli.stack.errors import StackError
from steadysync_cli.stack.first_keys import FirstKeys, ensure_first_keys
from steadysync_cli.stack.kafka import KafkaServer
from steadysync_cli.stack.locks import take_lock
from steadysync_cli.stack.ports import HOST, is_free, kept_port
from steadysync_cli.stack.postgres import PostgresServer
from steadysync_cli.stack.private_files import make_private_folder, write_private
from steadysync_cli.stack.process import Server
from steadysync_cli.stack.service import SERVICES, ServiceProcess

USUAL_PORT = 8080
_OWN_NAMES = {"env", "keys", "port", "postgres", "kafka", *SERVICES}
# The broker flushes each partition by itself, and one machine has no use for a dozen runners.
_PARTITIONS = {"STEADYSYNC_TOPIC_PARTITIONS": "3"}
_LOOPBACK = ("127.0.0.0/8", "::1/128")
# A shell that is set up for another installation must not lend these to this one.
_NOT_PASSED_ON = tuple(
    f"STEADYSYNC_{start}"
    for start in ("API_HOST", "API_KEY", "API_PORT", "ENV_FILE", "KAFKA_", "OPERATOR_KEY", "OPS_", "TOPIC_PREFIX")
)


class LocalStack:
    """Starts as a context manager. The caller's other STEADYSYNC_ variables tune its services."""

    url: str
    keys: FirstKeys

    def __init__(self, folder: Path, port: int | None = None, services: Sequence[str] = SERVICES) -> None:
        self.folder = folder.absolute()
        self.env_file = self.folder / "env"
        self.services: dict[str, ServiceProcess] = {}
        self.servers: list[Server] = []
        """Postgres, Kafka and the services."""
        self._port = port
        self._wanted = services
        self._cleanup = contextlib.ExitStack()

    def __enter__(self) -> Self:
        try:
            self._claim_folder()
            self._start()
        except BaseException:
            self._cleanup.close()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def _claim_folder(self) -> None:
        try:
            self._prepare_folder()
            self._cleanup.enter_context(take_lock(self.folder / "lock", wait_s=0))
        except TimeoutError:
            raise StackError(f"A stack is already running in {self.folder}. Stop it, or pass another --dir.") from None
        except OSError as error:
            raise StackError(f"{self.folder} cannot be used: {error.strerror}. Pass another --dir.") from None
        # Scripts take this file to mean "ready".
        self.env_file.unlink(missing_ok=True)
        self._cleanup.callback(self._stop)

    def _prepare_folder(self) -> None:
        make_private_folder(self.folder)
        names = {path.name for path in self.folder.iterdir()}
        if not names & {"lock", "secret-key"} and (theirs := sorted(names & _OWN_NAMES)):
            raise StackError(
                f"{self.folder} is not a stack's folder, and its {theirs[0]} is in the way. Pass another --dir."
            )

    def _start(self) -> None:
        postgres, kafka = PostgresServer(self.folder / "postgres"), KafkaServer(self.folder / "kafka")
        self.servers += [postgres, kafka]
        # Made first, because each waits until the process that a killed launcher left has let go of its ports.
        self.services = {name: ServiceProcess(name, self.folder / name, {}) for name in self._wanted}
        self.servers += self.services.values()
        port = self._api_port()
        self.url = f"http://{HOST}:{port}"
        own = {
            "STEADYSYNC_DATABASE_URL": postgres.url("steadysync"),
            "STEADYSYNC_KAFKA_BOOTSTRAP_SERVERS": kafka.bootstrap_servers,
            "STEADYSYNC_SECRET_KEY": self._secret_key(postgres),
            "STEADYSYNC_ALLOWED_NETWORKS": _allowed_networks(),
            "STEADYSYNC_URL": self.url,
            "STEADYSYNC_SINGER_DIR": str(Path(os.getenv("STEADYSYNC_SINGER_DIR") or self.folder / "singer").absolute()),
            "STEADYSYNC_SINGER_HIDDEN": f"{ProgramSettings().singer_hidden}:{self.folder}",
        }
        environment = _tuning() | own | {"STEADYSYNC_API_HOST": HOST, "STEADYSYNC_API_PORT": str(port)}
        settings = _settings(own)

        # The broker is the slowest to start, so the database is prepared meanwhile.
        kafka.start(wait=False)
        migrate(postgres.start().ensure_database("steadysync"))
        self.keys = ensure_first_keys(settings, self.folder / "keys")
        kafka.wait_ready()
        create_topics(settings)
        for service in self.services.values():
            service.environment |= environment
            service.start(wait=False)
        for service in self.services.values():
            service.wait_ready()
        own |= {"STEADYSYNC_API_KEY": self.keys.admin, "STEADYSYNC_OPERATOR_KEY": self.keys.operator}
        write_private(self.env_file, "".join(f"{name}={value}\n" for name, value in own.items()))

    def _api_port(self) -> int:
        if self._port is None:
            return kept_port(self.folder / "port", USUAL_PORT)
        if not is_free(self._port):
            raise StackError(f"Port {self._port} is in use, or not allowed. Pass another --port, or none.")
        return self._port

    def _secret_key(self, postgres: PostgresServer) -> str:
        file = self.folder / "secret-key"
        if not file.exists():
            if postgres.data.exists():
                raise StackError(f"{file} is gone, and the database is unreadable without it. Restore it.")
            write_private(file, secrets.token_urlsafe(32))
        return file.read_text().strip()

    def _stop(self) -> None:
        self.env_file.unlink(missing_ok=True)
        for service in self.services.values():
            service.terminate()
        # The services first: they need the database and the broker to hand their runs back.
        for server in reversed(self.servers):
            server.stop()


def _settings(own: dict[str, str]) -> Settings:
    """What the services will read, as far as tables, topics and keys depend on it."""
    return load_settings(KafkaNeeds).model_copy(
        update={
            "topic_partitions": int(_tuning()["STEADYSYNC_TOPIC_PARTITIONS"]),
            "database_url": SecretStr(own["STEADYSYNC_DATABASE_URL"]),
            "secret_key": SecretStr(own["STEADYSYNC_SECRET_KEY"]),
            "kafka_bootstrap_servers": own["STEADYSYNC_KAFKA_BOOTSTRAP_SERVERS"],
            "kafka_properties": {},
            "kafka_aws_region": "",
            "topic_prefix": Settings.model_fields["topic_prefix"].default,
        }
    )


def _allowed_networks() -> str:
    added = os.environ.get("STEADYSYNC_ALLOWED_NETWORKS", "").replace(",", " ").split()
    return ",".join(dict.fromkeys([*_LOOPBACK, *added]))


def _tuning() -> dict[str, str]:
    return _PARTITIONS | {
        name: value
        for name, value in os.environ.items()
        if name.startswith("STEADYSYNC_") and not name.startswith(_NOT_PASSED_ON)
    }
