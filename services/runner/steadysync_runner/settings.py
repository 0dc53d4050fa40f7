"""The runner's own settings."""

from datetime import timedelta

from pydantic import Field

from steadysync.model import Duration
from steadysync.runtime.settings import Settings


class RunnerSettings(Settings):
    run_capacity: int = Field(300, ge=1)
    """The most runs that one runner works on at once."""
    verify_capacity: int = Field(16, ge=1)
    """The most verifications that one runner works on at once. Automatic ones use at most half of these slots."""
    run_turn: Duration = timedelta(seconds=30)
    """The time slice on a full runner: after this long, a run goes to the back of the queue."""
    long_wait: Duration = timedelta(seconds=60)
    """A run that must wait longer than this, as for a rate limit, frees its slot on the runner meanwhile."""
    stop_grace: Duration = timedelta(seconds=5)
    """After SIGTERM or a cancellation, how long requests in flight have to finish before they are abandoned."""
    change_linger: Duration = timedelta(seconds=2)
    """How long a change run waits for further keys before it ends."""
    page_records: int = Field(4000, ge=1)
    """The most records asked of a source at a time."""
    memory_budget_bytes: int = Field(192 * 1024 * 1024, ge=1024)
    """The memory that a runner's runs share for replies, pages, batches and caches. One run at a time may exceed it."""
