"""Progress bars and logging. Both use standard error, so that standard output contains only results."""

import logging
from collections.abc import Callable, Iterable, Iterator, Sized
from contextlib import contextmanager
from contextvars import ContextVar

import rich.console
import rich.markup
import rich.progress

logger = logging.getLogger("scenemill")
console = rich.console.Console(stderr=True)


class ProgressCallback:
    """Hooks through which a long task reports to its queue worker. Any hook may raise to stop the task."""

    def check_interrupt(self) -> None:
        """Called frequently."""

    def report_progress(self, fraction_complete: float) -> None:
        """`fraction_complete` is from 0 to 1 and refers to the whole task."""

    def verify_lease(self) -> None:
        """Called before writing data that other workers read."""

    def allow_preemption(self) -> None:
        """Called when all progress so far is checkpointed."""


_NULL_CALLBACK = ProgressCallback()
PROGRESS_CALLBACK = ContextVar("progress_callback", default=_NULL_CALLBACK)


def get_progress_callback() -> ProgressCallback:
    return PROGRESS_CALLBACK.get()


@contextmanager
def open_progress_bar(description: str, total: int | None, transient: bool = False) -> Iterator[Callable[[int], None]]:
    """Yield a function that advances the bar. A transient bar leaves no output, even in a redirected log."""
    is_hidden = (transient and not console.is_terminal) or get_progress_callback() is not _NULL_CALLBACK
    with rich.progress.Progress(
        console=console, refresh_per_second=2, redirect_stdout=False, transient=transient, disable=is_hidden
    ) as bar:
        task_id = bar.add_task(rich.markup.escape(description), total=total)

        def advance_bar(step_count: int) -> None:
            bar.advance(task_id, step_count)
            get_progress_callback().check_interrupt()

        yield advance_bar


@contextmanager
def open_remote_progress_bar() -> Iterator[Callable[[str, float], None]]:
    """Show the progress of a job in another process. Yield a function that sets the title and fraction complete."""
    with rich.progress.Progress(
        console=console, redirect_stdout=False, transient=True, disable=not console.is_terminal
    ) as bar:
        task_id = bar.add_task("", total=1)
        yield lambda title, fraction_complete: bar.update(task_id, description=title, completed=fraction_complete)


def track_progress[T](
    items: Iterable[T], description: str, total: int | None = None, transient: bool = False
) -> Iterator[T]:
    with open_progress_bar(description, len(items) if isinstance(items, Sized) else total, transient) as advance_bar:
        for item in items:
            yield item
            advance_bar(1)
