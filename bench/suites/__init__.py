"""Each module lists its CASES, with their targets."""

from bench.suites import adapters, batch, memory, resident, start, streamed

SUITES = {
    "memory": memory.CASES,
    "streamed": streamed.CASES,
    "batch": batch.CASES,
    "resident": resident.CASES,
    "start": start.CASES,
    "adapters": adapters.CASES,
}
