"""Owns the engine of one memory budget, serializes calls to it, and handles fork and exit."""

import atexit
import os
import threading
import warnings
import weakref
from collections.abc import Callable
from typing import Any, TypeVar

from pintpot import _core
from pintpot._errors import Error, InputError, Note
from pintpot._progress import Bar

Result = TypeVar("Result")


class Call:
    """One job's options and callbacks. A method that raises stops the job."""

    def __init__(self, options: dict[str, Any], quiet: bool) -> None:
        self.options = options
        self.only_plans = False
        self.bar = Bar(quiet)
        # A progress task that spans several jobs, which the engine therefore cannot count.
        self.own_task: str | None = None
        self.lines: list[str] = []
        self.on_line: Callable[[str], object] = self.lines.append
        self.on_text: Callable[[str], object] | None = None
        self.stop_reason: str | None = None

    def advance(self, task: str, done: int, total: int, in_bytes: bool) -> None:
        if task != self.own_task:
            self.bar.advance(task, done, total, in_bytes)

    def note(self, message: str) -> None:
        self.bar.end()
        warnings.warn(message, Note, stacklevel=6)

    def on_step(self, step: int, total_steps: int, loss: float) -> None:
        self.bar.status = f"step {step}/{total_steps}, loss {loss:.4f}"

    def poll(self) -> None:
        """Called often. Running any Python at all also lets the signal handlers run."""
        if self.stop_reason:
            raise Error(self.stop_reason)


class Source:
    """Where a model's files are."""

    def __init__(self, name: bytes, options: dict[str, Any]) -> None:
        self.name, self.options = name, options
        self.is_closed = False


class Workspace:
    """A model and those tuned from it share a workspace, so that together they stay within one budget."""

    def __init__(self) -> None:
        self.start_afresh()
        workspaces.add(self)

    def __reduce__(self) -> tuple[Any, ...]:
        return Workspace, ()

    def start_afresh(self) -> None:
        self.lock = threading.Lock()
        self.source: Source | None = None
        self.engine: _core.LoadedModel | None = None
        self.running: tuple[int, Source, Call] | None = None

    def is_running_here(self) -> bool:
        running = self.running
        return running is not None and running[0] == threading.get_ident()

    def refuse_nesting(self) -> None:
        if self.is_running_here():
            raise InputError("a model cannot be called from inside its own job, as by its rows or its `on_report`")

    def run(self, source: Source, call: Call, job: Callable[[_core.LoadedModel, Call], Result]) -> Result:
        self.refuse_nesting()
        with self.lock:
            try:
                self.running = (threading.get_ident(), source, call)
                if source.is_closed or is_exiting.is_set() and threading.current_thread().daemon:
                    raise InputError("the model is closed")
                if self.engine is None or self.source is not source:
                    self.drop()
                    self.source, self.engine = source, _core.LoadedModel(source.name, source.options)
                return job(self.engine, call)
            finally:
                self.running = None
                if self.source and self.source.is_closed:
                    self.drop()

    def drop(self) -> None:
        engine, self.engine, self.source = self.engine, None, None
        if engine is not None:
            engine.release()

    def close(self, source: Source) -> None:
        """Stops the source's job, if it has one, and returns once its memory is free."""
        source.is_closed = True
        self.stop(source)

    def stop(self, source: Source) -> None:
        running = self.running
        if running and running[1] is source:
            running[2].stop_reason = "the model was closed"
        elif self.source is not source:
            return
        if not self.is_running_here():
            with self.lock:
                if self.source is source:
                    self.drop()


workspaces: weakref.WeakSet[Workspace] = weakref.WeakSet()
is_exiting = threading.Event()


def abandon_engines() -> None:
    """A forked child lacks the engines' threads, so it can neither use the engines nor destroy them."""
    for workspace in workspaces:
        if workspace.engine is not None:
            workspace.engine.abandon()
        workspace.start_afresh()


@atexit.register
def stop_jobs() -> None:
    """Python would end a daemon thread in mid-job, which aborts the process."""
    is_exiting.set()
    for workspace in list(workspaces):
        running = workspace.running
        if source := running[1] if running else workspace.source:
            workspace.stop(source)


os.register_at_fork(after_in_child=abandon_engines)
