"""Megatron-Bridge saves steps of a run, and goes on from one."""

import shutil

import bridge_jobs as bridge
import cpu_ranks

# isort: split
from megatron.bridge.training import state


def save_step(model, run, step):
    """Bridge's import, with the counters of a run that has come to `step`."""
    counters = state.TrainState(step=step, consumed_train_samples=8 * step)
    state.GlobalState.train_state = property(lambda _: counters)
    bridge.import_model(model, run)
    shutil.move(f"{run}/iter_0000000/tokenizer", bridge.step_of(run))  # An import takes its step for 0.
    shutil.rmtree(f"{run}/iter_0000000")


def go_on(run, tokens):
    """Loads the model and the position in the data, and returns the step's folder."""
    bridge.compute(run, tokens)
    bridge.position(run)
    return bridge.step_of(run)


if __name__ == "__main__":
    cpu_ranks.serve(save_step, go_on)
