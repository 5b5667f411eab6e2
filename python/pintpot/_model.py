"""A model, and its jobs."""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Callable, Generator, Iterable, Mapping, Sequence, Sized
from pathlib import Path
from typing import Any, Literal, TypeAlias, overload

from pintpot import _core, _inputs
from pintpot._errors import ArgumentError, InputError
from pintpot._options import GROUPS, as_path, checked, takes
from pintpot._results import (
    Detection,
    Embedding,
    Generation,
    Inspection,
    Plan,
    RowPreview,
    Score,
    Summary,
    Tokens,
    TrainingReport,
)
from pintpot._stream import pieces_of
from pintpot._workspace import Call, Source, Workspace

Text: TypeAlias = str | os.PathLike[str]
Row: TypeAlias = str | Mapping[str, Any] | Sequence[int]
# This type may be either one conversation or many rows.
Dicts: TypeAlias = list[dict[str, Any]]
Rows: TypeAlias = Iterable[Any] | os.PathLike[str]
Job: TypeAlias = Callable[[_core.LoadedModel, Call], tuple[str, str]]
JobName: TypeAlias = Literal[
    "generate", "score", "embed", "tokenize", "train", "detect", "merge", "convert", "quantize"
]


def anchored(name: bytes) -> bytes:
    """Files are opened again for later jobs, perhaps from another working folder."""
    name = os.path.expanduser(name)
    return os.path.abspath(name) if os.path.exists(name) else name


@takes("model", "resources", "inference")
def load(model: Text, *, quiet: bool = False, **options: Any) -> Model:
    """Finds a model: a folder, a weights file or a Hub id, or an adapter with its base. No weight is read yet.

    `memory` bounds how far the process grows. It and the other options are the defaults of the model's jobs.
    `quiet` hides the progress bar.
    """
    given = checked("load", options)
    where = {name: given.pop(name) for name in GROUPS["model"] if name in given}
    where["adapter"] = [anchored(name) for name in where.get("adapter", [])]
    if "base" in where:
        where["base"] = anchored(where["base"])
    loaded = Model(Source(anchored(as_path("model", model)), where), given, quiet, Workspace())
    loaded._workspace.run(loaded._source, loaded._call({}), _core.LoadedModel.open)
    return loaded


class Model:
    """What `load` returns. Between calls it keeps what fits of its weights and its cache, until `close`.

    A row is text, a conversation (a list of dicts with `role` and `content`), a list of token ids, or a dict of
    columns. One row gives one result. A list, any other iterable, a `datasets.Dataset` or a `pathlib.Path` gives a
    list. Calls from several threads take turns.
    """

    def __init__(self, source: Source, defaults: dict[str, Any], quiet: bool, workspace: Workspace) -> None:
        self._source, self._defaults, self._quiet, self._workspace = source, defaults, quiet, workspace
        self.summary: Summary | None = None
        """What the latest job did."""
        self.history: list[TrainingReport] = []
        """For a model that `train` returned: its training log."""

    @overload
    def generate(self, rows: Row = ..., **options: Any) -> Generation: ...
    @overload
    def generate(self, rows: Dicts, **options: Any) -> Any: ...
    @overload
    def generate(self, rows: Rows, **options: Any) -> list[Generation]: ...
    @takes("generation", "inference", "rows", "resources")
    def generate(self, rows: Any = None, **options: Any) -> Any:
        """Answers each row. Text goes through the chat template, unless `raw`. Defaults are generation_config.json's.

        With `num_return_sequences`, the list has that many answers for each row.
        """
        if rows is None:
            rows = options.pop("prompt", None)
        call = self._call(checked("generate", options))
        return self._results(Generation, rows, call, self._generating(rows, call))

    @takes("generation", "inference", "rows", "resources", but=["num_return_sequences"])
    def stream(self, row: Row | Dicts | None = None, **options: Any) -> Generator[str, None, None]:
        """Yields one answer's text, piece by piece. Leaving the loop stops it."""
        row = options.pop("prompt", None) if row is None else row
        if not _inputs.is_one_row(row):
            raise ArgumentError("stream() takes one row: text, a conversation, token ids or a dict")
        self._workspace.refuse_nesting()
        call = self._call(checked("stream", options), quiet=True)
        job = self._generating(row, call)
        return pieces_of(call, lambda: self._run(call, job))

    @overload
    def score(self, rows: Row, *, against: Text | Model | None = ..., **options: Any) -> Score: ...
    @overload
    def score(self, rows: Dicts, *, against: Text | Model | None = ..., **options: Any) -> Any: ...
    @overload
    def score(self, rows: Rows, *, against: Text | Model | None = ..., **options: Any) -> list[Score]: ...
    @takes("inference", "rows", "resources")
    def score(self, rows: Any, *, against: Text | Model | None = None, **options: Any) -> Any:
        """Gives the log-probability of each predicted token, or a reward model's score. A pair gives two results.

        `against` adds the KL divergence from another model, and the top-1 agreement. `summary` has the perplexity.
        """
        return self._results(Score, rows, self._call(checked("score", options)), self._scoring(rows, against))

    @overload
    def embed(self, rows: Row, **options: Any) -> Embedding: ...
    @overload
    def embed(self, rows: Dicts, **options: Any) -> Any: ...
    @overload
    def embed(self, rows: Rows, **options: Any) -> list[Embedding]: ...
    @takes("embedding", "rows", "resources")
    def embed(self, rows: Any, **options: Any) -> Any:
        """Gives a vector for each text, as sentence-transformers does. It needs an encoder such as BERT."""
        return self._results(Embedding, rows, self._call(checked("embed", options)), self._embedding(rows))

    @overload
    def tokenize(self, rows: Row, **options: Any) -> Tokens: ...
    @overload
    def tokenize(self, rows: Dicts, **options: Any) -> Any: ...
    @overload
    def tokenize(self, rows: Rows, **options: Any) -> list[Tokens]: ...
    @takes("inference", "rows", "resources")
    def tokenize(self, rows: Any, **options: Any) -> Any:
        """Gives token ids, with special tokens added as transformers adds them, and the text decoded from them."""
        return self._results(Tokens, rows, self._call(checked("tokenize", options)), self._tokenizing(rows))

    @overload
    def detect(self, images: list[Any] | Generator[Any, Any, Any], **options: Any) -> list[Detection]: ...
    @overload
    def detect(self, images: Any, **options: Any) -> Detection: ...
    @takes("detection", "resources")
    def detect(self, images: Any, **options: Any) -> Any:
        """Lists the objects in an image: a path, a PIL image, or an array of height x width x RGB bytes.

        An iterable of images or a folder gives a list for each. OpenCV's frames are BGR: give `frame[..., ::-1]`.
        """
        call = self._call(checked("detect", options))
        is_one = _inputs.is_one_image(images)
        try:
            for done, batch in enumerate(_inputs.in_batches([images] if is_one else images, "draw" in call.options)):
                if len(batch) == 1 and not is_one:
                    call.own_task = "images"
                    call.bar.advance("images", done, len(images) if isinstance(images, Sized) else 0)
                self.summary = Summary(*self._execute(call, self._detecting(batch)))
        finally:
            call.bar.end()
        found = [Detection(line) for line in call.lines]
        is_folder = _inputs.is_path(images) and os.path.isdir(os.path.expanduser(images))
        return found[0] if is_one and not is_folder and len(found) == 1 else found

    @takes("training", "inference", "rows", "upload", "resources", but=["preview"])
    def train(
        self,
        data: Text | Iterable[Any],
        output_dir: Text,
        *,
        eval_data: Text | Iterable[Any] | None = None,
        eval_split: str | None = None,
        on_report: Callable[[TrainingReport], object] | None = None,
        **options: Any,
    ) -> Model:
        """Tunes a LoRA adapter into `output_dir`, and returns the model with it applied, which shares this budget.

        `data` and `eval_data` are rows, or name a file, a folder or a Hub data set. `eval_split` is the split to
        evaluate on, of `eval_data` or else of `data`. `on_report` is called for each logged step. Ctrl-C, or an
        exception from `on_report`, first saves the last whole step, from which `resume=True` continues.
        """
        if on_report is not None and not callable(on_report):
            raise ArgumentError("`on_report` takes a function", "on_report")
        call = self._call(checked("train", options))
        history: list[TrainingReport] = []

        def report(line: str) -> None:
            history.append(TrainingReport(json.loads(line)))
            if on_report:
                on_report(history[-1])

        call.on_line = report
        folder = os.path.abspath(as_path("output_dir", output_dir))
        self._run(call, self._training(data, output_dir, eval_data, eval_split))
        quantize = {name: value for name, value in self._source.options.items() if name == "quantize"}
        tuned = Model(Source(folder, quantize), self._defaults, self._quiet, self._workspace)
        tuned.summary, tuned.history = self.summary, history
        return tuned

    @takes("training", "inference", "rows", "resources", but=["preview"])
    def preview(self, data: Text | Iterable[Any], count: int = 3, **options: Any) -> list[RowPreview]:
        """Shows the first rows as `train` would see them, with the tokens that carry loss marked."""
        call = self._call(checked("preview", options))
        call.options["preview"] = GROUPS["training"]["preview"].converted("count", count)
        self._run(call, self._training(data, ""))
        return [RowPreview(json.loads(line)) for line in call.lines]

    @takes("rewrite", "gptq", "upload", "resources")
    def merge(self, output_dir: Text, **options: Any) -> Path:
        """Writes the model with its adapters merged in, and returns the folder."""
        return self._rewrite("merge", output_dir, options)

    @takes("rewrite", "gptq", "upload", "resources")
    def convert(self, output_dir: Text, **options: Any) -> Path:
        """Writes the model as safetensors or GGUF, in another type or other shards, and returns the folder."""
        return self._rewrite("convert", output_dir, options)

    @takes("rewrite", "gptq", "upload", "resources")
    def quantize(self, output_dir: Text, **options: Any) -> Path:
        """Writes the model with its linear layers in the encoding that `to` names, and returns the folder."""
        if options.get("to") is None:
            raise ArgumentError('quantize() needs `to`: "nf4", "int8" or "gptq"', "to")
        return self._rewrite("quantize", output_dir, options)

    def inspect(self) -> Inspection:
        """Describes the model, its memory needs and its problems."""
        return Inspection(*self._execute(self._call({}), _core.LoadedModel.inspect))

    def plan(self, rows: Any = None, *, job: JobName = "generate", **options: Any) -> Plan:
        """Says what a job would need, and runs nothing. It takes that job's first argument and its options.

        With no rows, it plans to answer one prompt as long as the context allows.
        """

        def take(*names: str) -> list[Any]:
            return [options.pop(name, None) for name in names]

        (folder,) = take("output_dir")
        if job in ("merge", "convert", "quantize"):
            if not (folder := folder or rows):
                raise ArgumentError(f"a plan to {job} needs `output_dir`", "output_dir")
            work = self._rewriting(job, folder)
        elif job == "train":
            work = self._training(rows, folder or "", *take("eval_data", "eval_split"))
        elif job == "score":
            work = self._scoring(rows, *take("against"))
        elif job == "embed":
            work = self._embedding(rows)
        elif job == "tokenize":
            work = self._tokenizing(rows)
        elif job == "detect":
            work = self._detecting([rows] if _inputs.is_one_image(rows) else list(rows))
        elif job != "generate":
            raise InputError(f"there is no job {job!r} to plan")
        call = self._call(checked(job, options))
        call.only_plans = True
        return Plan(*self._execute(call, self._generating(rows, call) if job == "generate" else work))

    def close(self) -> None:
        """Stops a job that is running, and frees all memory."""
        self._workspace.close(self._source)

    def __enter__(self) -> Model:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<pintpot.Model {os.fsdecode(self._source.name)!r}{' (closed)' if self._source.is_closed else ''}>"

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy, as in another process, opens the same files within a budget of its own."""
        return Model, (Source(self._source.name, self._source.options), self._defaults, self._quiet, self._workspace)

    def _generating(self, rows: Any, call: Call) -> Job:
        column = "text" if call.options.get("raw") else "prompt"
        opened = None if rows is None and call.only_plans else _inputs.open_rows("rows", rows, column)
        return lambda engine, call: engine.generate(call, opened)

    def _scoring(self, rows: Any, against: Text | Model | None) -> Job:
        opened = _inputs.open_rows("rows", rows, "text")
        if against is None:
            return lambda engine, call: engine.score(call, opened)
        other = against._source if isinstance(against, Model) else Source(as_path("against", against), {})
        return lambda engine, call: engine.score_against(call, opened, other.name, other.options)

    def _embedding(self, rows: Any) -> Job:
        opened = _inputs.open_rows("rows", rows, "text")
        return lambda engine, call: engine.embed(call, opened)

    def _tokenizing(self, rows: Any) -> Job:
        opened = _inputs.open_rows("rows", rows, "text")
        return lambda engine, call: engine.tokenize(call, opened)

    def _detecting(self, images: Sequence[Any]) -> Job:
        opened = [_inputs.open_image(image) for image in images]
        return lambda engine, call: engine.detect(call, opened)

    def _training(self, data: Any, output_dir: Text, eval_data: Any = None, eval_split: str | None = None) -> Job:
        rows, folder = _inputs.open_data("data", data), as_path("output_dir", output_dir)
        split = None if eval_split is None else GROUPS["rows"]["split"].converted("eval_split", eval_split)
        held_out = None if eval_data is None else _inputs.open_data("eval_data", eval_data)
        return lambda engine, call: engine.train(call, rows, held_out, split, folder, os.fsencode(sys.executable))

    def _rewriting(self, job: str, output_dir: Text) -> Job:
        folder = as_path("output_dir", output_dir)
        return lambda engine, call: engine.rewrite(call, job == "merge", folder, os.fsencode(sys.executable))

    def _rewrite(self, job: str, output_dir: Text, options: dict[str, Any]) -> Path:
        self._run(self._call(checked(job, options)), self._rewriting(job, output_dir))
        return Path(output_dir).expanduser()

    def _call(self, options: dict[str, Any], quiet: bool = False) -> Call:
        return Call(self._defaults | options, quiet or self._quiet)

    def _execute(self, call: Call, job: Job) -> tuple[str, str]:
        try:
            return self._workspace.run(self._source, call, job)
        except BaseException:
            call.bar.end()
            raise

    def _run(self, call: Call, job: Job) -> None:
        self.summary = summary = Summary(*self._execute(call, job))
        call.bar.end(str(summary))

    def _results(self, result: Callable[[Any], Any], rows: Any, call: Call, job: Job) -> Any:
        results = []
        call.on_line = lambda line: results.append(result(json.loads(line)))
        self._run(call, job)
        return results[0] if len(results) == 1 and _inputs.is_one_row(rows) else results
