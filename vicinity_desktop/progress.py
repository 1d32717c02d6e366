"""What long work reports, and how it is stopped."""

import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from vicinity_desktop.errors import Cancelled


@dataclass(frozen=True)
class Progress:
    """A stage in a user's words. `total` is 0 while the amount of work is unknown."""

    stage: str
    done: float = 0
    total: float = 0
    values: Mapping[str, float] = field(default_factory=dict)
    """Figures for a curve, such as the loss."""


def ignore(_: object) -> None:
    return None


@dataclass(frozen=True)
class Monitor:
    """The progress callback, the notice callback and the cancel token of one piece of work.

    The callbacks run on the working thread. Any thread may set `cancel`.
    """

    progress: Callable[[Progress], None] = ignore
    notice: Callable[[str], None] = ignore
    cancel: threading.Event = field(default_factory=threading.Event)

    def check(self) -> None:
        """Raise `Cancelled` if the work should stop."""
        if self.cancel.is_set():
            raise Cancelled

    def step(self, stage: str, done: float = 0, total: float = 0) -> None:
        self.check()
        self.progress(Progress(stage, done, total))

    def muted(self) -> Monitor:
        """The same token and notices without progress, for a small step of larger work."""
        return Monitor(notice=self.notice, cancel=self.cancel)


UNWATCHED = Monitor()
