"""Results. Each holds what the command prints with --json."""

import json
from typing import TYPE_CHECKING, Any


class Record(dict[str, Any]):
    """A dict whose keys are attributes too."""

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any:
            if name in self or name in type(self).__annotations__:
                return self.get(name)
            raise AttributeError(f"{type(self).__name__} has no {name!r}")

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *self]

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(f'{name}={value!r}' for name, value in self.items())})"


class Report(Record):
    """A record that prints as the command prints it."""

    def __init__(self, line: str, text: str) -> None:
        super().__init__(json.loads(line))
        self._text = text.rstrip("\n")

    def __repr__(self) -> str:
        return self._text


class Generation(Record):
    """One answer. `token_ids` are the new ones, a final EOS included; `finish_reason` is "stop" or "length"."""

    text: str
    token_ids: list[int]
    finish_reason: str


class Score(Record):
    """`logprobs` has one for each predicted token. A reward model gives `score` instead, and `against` the rest."""

    logprobs: list[float]
    score: float
    kl_divergence: float | None
    top1_agreement: float | None


class Embedding(Record):
    """A text's vector. `tokens` is how many were embedded, and `truncated` says whether the text had more.

    `origin` says where the text came from.
    """

    embedding: list[float]
    tokens: int
    truncated: bool
    origin: str


class Tokens(Record):
    """A row's token ids, and the text decoded from them."""

    token_ids: list[int]
    text: str


class Box(Record):
    """In pixels, after any EXIF rotation. A box may extend a little beyond the image."""

    xmin: int
    ymin: int
    xmax: int
    ymax: int


class DetectedObject(Record):
    """One detected object, with the keys of transformers' pipeline."""

    label: str
    score: float
    box: Box


class Detection(list[DetectedObject]):
    """The objects in one image."""

    def __init__(self, line: str) -> None:
        found = json.loads(line)
        super().__init__(DetectedObject(each, box=Box(each["box"])) for each in found["objects"])
        self.image: str = found["image"]
        self.width: int = found["width"]
        self.height: int = found["height"]

    @property
    def objects(self) -> list[DetectedObject]:
        return list(self)


class TrainingReport(Record):
    """The state of training after a step: a line of log.jsonl."""

    step: int
    epoch: float
    loss: float
    grad_norm: float
    learning_rate: float
    eval_loss: float | None
    accuracy: float | None
    eval_accuracy: float | None


class RowPreview(Record):
    """A row as the model will see it. In `text`, the tokens that carry loss are between ⟦ and ⟧."""

    origin: str
    text: str
    token_ids: list[int]
    labels: list[int]
    source_ids: list[int] | None


class Plan(Report):
    """What a job will need. `plan["items"]` says what lives where."""

    minimum_memory_bytes: int
    planned_memory_bytes: int
    budget_bytes: int
    minimum_gpu_memory_bytes: int
    planned_gpu_memory_bytes: int
    gpu_budget_bytes: int
    download_bytes: int
    disk_bytes: int
    estimated_seconds: float
    estimate_basis: str


class Summary(Report):
    """What a job did. Its keys are those of --stats."""

    rows: int
    prompt_tokens: int
    reused_tokens: int
    new_tokens: int
    read_bytes: int
    written_bytes: int
    total_seconds: float
    peak_memory_bytes: int
    budget_bytes: int
    perplexity: float | None
    kl_divergence: float | None
    top1_agreement: float | None
    update_survived: float | None
    rounding_error: float | None
    hub_url: str | None


class Inspection(Report):
    """Describes a checkpoint from its config and tensor headers."""

    family: str | None
    parameters: int | None
    encodings: dict[str, int] | None
    adapters: list[dict[str, Any]]
    minimum_memory_bytes: int | None
    problems: list[str]
    notes: list[str]
