"""Each module lists its CASES, with their targets."""

from bench.suites import batch, memory, resident, start, streamed

SUITES = {
    "memory": memory.CASES,
    "streamed": streamed.CASES,
    "batch": batch.CASES,
    "resident": resident.CASES,
    "start": start.CASES,
}
