"""Progress bars that appear only on long work, and only where someone is watching."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

QUIET_SECONDS = 1.0
_showing = threading.Lock()


@contextmanager
def progress(description: str | None, total: int) -> Iterator[Callable[[], None]]:
    """Yield a function to call after each of `total` steps. Only the outermost bar is shown."""
    if description is None or not _showing.acquire(blocking=False):
        yield lambda: None
        return
    started = time.monotonic()
    done = 0
    show: Callable[[int], None] | None = None
    stepping = threading.Lock()

    def advance() -> None:
        nonlocal done, show
        with stepping:
            done += 1
            if show is None and done < total and time.monotonic() - started > QUIET_SECONDS:
                show = stack.enter_context(_bar(description, total))
            if show is not None:
                show(done)

    with ExitStack() as stack:
        stack.callback(_showing.release)
        yield advance


@contextmanager
def _bar(description: str, total: int) -> Iterator[Callable[[int], None]]:
    from rich.console import Console
    from rich.markup import escape
    from rich.progress import Progress

    console = Console(stderr=True)
    watched = console.is_terminal or console.is_jupyter
    with Progress(console=console, transient=True, disable=not watched, redirect_stdout=False) as bar:
        task = bar.add_task(escape(description), total=total)
        yield lambda done: bar.update(task, completed=done)
