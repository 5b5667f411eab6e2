"""Turns a job that pushes text into an iterator."""

import os
import queue
import threading
from collections.abc import Callable, Generator

from pintpot._errors import Error
from pintpot._workspace import Call


def pieces_of(call: Call, job: Callable[[], object]) -> Generator[str, None, None]:
    """The job runs on its own thread and never blocks on the reader, which may therefore call the model."""
    pieces: queue.SimpleQueue[str | BaseException | None] = queue.SimpleQueue()
    process = os.getpid()

    def work() -> None:
        try:
            job()
            pieces.put(None)
        except BaseException as error:
            pieces.put(error)

    def pass_on(piece: str) -> None:
        call.poll()
        pieces.put(piece)

    call.on_text = pass_on
    try:
        threading.Thread(target=work, name="pintpot stream", daemon=True).start()
        while (piece := pieces.get()) is not None:
            if isinstance(piece, BaseException):
                raise piece
            yield piece
            if os.getpid() != process:
                raise Error("a stream does not go on in a forked process")
    finally:
        call.stop_reason = "the stream was closed"
