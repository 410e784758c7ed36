"""A real trainer in a process of its own, since each changes torch, and NeMo needs another release of Megatron Core."""

import contextlib
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import torch


@contextlib.contextmanager
def trainer_process(script, site=None):
    """Gives `call(job, ranks, *arguments)`, which returns rank 0's result. `site` is a folder of further packages."""
    environment = os.environ | ({"PYTHONPATH": str(site)} if site else {})
    from_trainer, to_test = os.pipe()
    command = [sys.executable, Path(__file__).with_name(script), str(to_test)]
    with tempfile.TemporaryDirectory() as scratch, open(f"{scratch}/log", "ab") as log, open(from_trainer) as answers:
        output = dict(stdout=log, stderr=log, pass_fds=[to_test])
        with subprocess.Popen(command, stdin=subprocess.PIPE, text=True, cwd=scratch, env=environment, **output) as run:
            os.close(to_test)

            def call(job, ranks, *arguments):
                log.truncate(0)
                print(json.dumps([job, ranks, arguments, "result"], default=str), file=run.stdin, flush=True)
                if answers.readline() != "done\n":
                    raise RuntimeError(Path(log.name).read_text(errors="replace")[-4000:])
                return torch.load(f"{scratch}/result", weights_only=False)

            yield call
