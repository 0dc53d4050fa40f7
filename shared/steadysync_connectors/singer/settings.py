"""A Singer connection: which installed program to run, and with what configuration."""

import re
from collections.abc import Sequence
from typing import Annotated, Any, Literal, cast, get_args

from pydantic import BeforeValidator, Field, SecretStr

from steadysync.contract import ConnectionSettings, Link, Problem, Table
from steadysync.model import Name
from steadysync.runtime.singer_settings import ProgramSettings
from steadysync_connectors.singer.catalog import Catalog, Discovery
from steadysync_connectors.singer.config import Config, as_json
from steadysync_connectors.singer.program import Role, not_installed


class SingerSettings(ConnectionSettings):
    program: Name = Field(examples=["tap-stripe"])
    """A tap or target that the operator has installed."""
    config: Annotated[SecretStr, BeforeValidator(as_json, json_schema_input_type=SecretStr | dict[str, Any])] = Field(
        default_factory=lambda: SecretStr("{}")
    )
    """The program's own settings, all kept secret: keys with values, or JSON text such as `{"api_key": "..."}`."""
    catalog: Literal["catalog", "properties", "none"] = "catalog"
    """The option by which a tap takes its catalog. Older taps need `properties`; one with no discovery needs `none`."""

    @property
    def configuration(self) -> Config:
        return Config(self.config.get_secret_value())

    @property
    def role(self) -> Role | None:
        """Nothing but the customary name tells the two kinds apart."""
        words = re.split("[-_.]", self.program.lower())
        return next((cast(Role, word) for word in words if word in get_args(Role)), None)

    def address(self) -> str:
        return f"{self.program}#{self.configuration.fingerprint()}"

    def forbidden(self) -> dict[str, str]:
        limits = ProgramSettings()
        return {} if limits.executable(self.program) else {"program": not_installed(self.program, limits)}

    async def check(self, link: Link) -> list[Problem]:
        if reasons := self.forbidden():
            return [Problem(reason) for reason in reasons.values()]
        if self.role != "tap" or await self.discovered(link) is None:
            return [Problem(f"{self.program} is installed. Only a run can try its settings.", blocking=False)]
        return []

    async def discover(self, link: Link) -> Sequence[Table] | None:
        catalog = None if self.role == "target" else await self.discovered(link)
        return catalog.tables() if catalog else None

    async def discovered(self, link: Link) -> Catalog | None:
        """None for a tap that has no discovery."""
        if self.catalog == "none":
            return None
        return await link.shared("discovery", Discovery).run(self.program, self.configuration, link)
