"""The operator's settings for Singer programs."""

import os
from datetime import timedelta
from pathlib import Path

from pydantic import Field
from pydantic_settings import BaseSettings, SettingsConfigDict

from steadysync.model import Period


class ProgramSettings(BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix="STEADYSYNC_", frozen=True, hide_input_in_errors=True, use_attribute_docstrings=True
    )

    singer_dir: str = ""
    """The folder of Singer taps and targets, for the API and the runners. Without it, no program can be used."""
    singer_memory_bytes: int = Field(1024**3, ge=32 * 1024**2)
    """The most memory that each process of a tap or target may allocate."""
    singer_time_limit: Period = timedelta(hours=12)
    """A tap or target is stopped after this long."""
    singer_programs: int = Field(8, ge=1)
    """The most taps that one service runs at once, and the most targets. Others wait for their turn."""
    singer_hidden: str = ".steadysync:.env:~/.aws:~/.pgpass:~/.ssh:/run/secrets"
    """Files and folders that no tap or target may read, separated by colons. `steadysync up` adds its own folder."""

    def hidden_paths(self) -> list[Path]:
        """Without links, and with the file of our own settings. Some may not exist."""
        named = [*self.singer_hidden.split(":"), os.environ.get("STEADYSYNC_ENV_FILE", "")]
        return [Path(os.path.realpath(path)) for path in map(os.path.expanduser, named) if path]

    def executable(self, name: str) -> Path | None:
        """None unless the folder holds an executable of this name."""
        path = Path(self.singer_dir).resolve() / name
        return path if self.singer_dir and os.access(path, os.X_OK) and path.is_file() else None

    def installed(self) -> list[str]:
        return sorted(path.name for path in Path(self.singer_dir).glob("[!.]*") if self.executable(path.name))
