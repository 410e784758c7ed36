"""Two CPU devices for JAX, and a loop that answers trainer_process.py on them. Import it before JAX."""

import json
import os
import sys
import traceback

import torch

os.environ["JAX_PLATFORMS"] = "cpu"
os.environ["XLA_FLAGS"] = "--xla_force_host_platform_device_count=2 --xla_backend_optimization_level=0"


def serve(*jobs):
    """A job takes the number of devices and its arguments, and returns logits."""
    with os.fdopen(int(sys.argv[1]), "w", buffering=1) as answers:
        for line in sys.stdin:
            name, devices, arguments, file = json.loads(line)
            try:
                logits = next(job for job in jobs if job.__name__ == name)(devices, *arguments)
                torch.save(torch.tensor(logits.tolist()), file)
                print("done", file=answers)
            except Exception:
                traceback.print_exc()
                print("failed", file=answers)
