"""A user's script for CTranslate2, run as a process of its own. Prints its answers' tokens and the time they took."""

import json
import os
import sys
import time


def main() -> None:
    job = json.loads(sys.argv[1])
    os.environ.update(job["environment"])
    import ctranslate2  # After the environment is set.

    translator = ctranslate2.Translator(**job["loading"])
    translator.translate_batch(job["calls"][0][:1], max_decoding_length=2)  # Warms up.
    start = time.perf_counter()
    results = [result for call in job["calls"] for result in translator.translate_batch(call, **job["search"])]
    seconds = time.perf_counter() - start
    print(json.dumps({"answers": [result.hypotheses[0] for result in results], "seconds": seconds}))


if __name__ == "__main__":
    main()
