"""Runs numbered cases. Each depends only on the seed and its number, so it can be run alone."""

import collections
import faulthandler
import os
import tempfile
import traceback
from pathlib import Path

import numpy as np
import tensorflow as tf
from absl import app, flags, logging

from tests.stress import memory
from tests.stress.fuzz import calls, files
from tests.stress.fuzz.cases import OPS

_CALLS = flags.DEFINE_integer("calls", 100_000, "How many cases to run.")
_FIRST = flags.DEFINE_integer("first", 0, "The number of the first case.")
_SEED = flags.DEFINE_integer("seed", 0, "Chooses all cases.")
_PROGRESS = Path("build/fuzz-case")
_PATIENCE_SECONDS = 60
_MAX_FAILURES = 10


def main(_):
    logging.set_verbosity(logging.ERROR)
    np.set_printoptions(threshold=20, linewidth=10_000)
    # Checkpoints take much longer than the rest.
    subjects = [*sorted(OPS), "delta file"] * 3 + files.KINDS
    tally, failures = collections.defaultdict(collections.Counter), 0
    _PROGRESS.parent.mkdir(exist_ok=True)
    print(f"After a crash or a hang, {_PROGRESS} has the flags that repeat it.", flush=True)
    with tempfile.TemporaryDirectory() as directory, _PROGRESS.open("wb") as progress:
        loaders = files.Files(directory)
        with memory.cap(2 << 30):
            for case in range(_FIRST.value, _FIRST.value + _CALLS.value):
                again = f"--seed={_SEED.value} --calls=1 --first={case}\n"
                os.pwrite(progress.fileno(), again.encode(), 0)
                if (case - _FIRST.value) % 100 == 0:
                    faulthandler.dump_traceback_later(_PATIENCE_SECONDS, exit=True)
                if case % 1000 == 0:  # Has TensorFlow drop the kernels that it keeps for reuse.
                    tf.random.set_seed(0)
                subject = subjects[case % len(subjects)]
                run = calls.call if subject in OPS else loaders.load
                try:
                    tally[subject][run(np.random.default_rng([_SEED.value, case]), subject)] += 1
                except Exception:
                    print(f"{traceback.format_exc()}{subject} failed with {again}", flush=True)
                    if (failures := failures + 1) == _MAX_FAILURES:
                        break
    faulthandler.cancel_dump_traceback_later()
    tally["In all"] = sum(tally.values(), collections.Counter())
    for subject, outcomes in tally.items():
        print(f"{subject:30} {outcomes[True]:6} right {outcomes[False]:6} refused")
    return f"{failures} cases failed." if failures else 0


if __name__ == "__main__":
    app.run(main)
