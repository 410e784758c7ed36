"""megatron_training.py's job, with verl's own saving and loading in the place of Megatron-LM's."""

import sys
from pathlib import Path

import cpu_ranks
import megatron_cpu as cpu
import megatron_training

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "fixtures/make"))

from torchdata.stateful_dataloader import StatefulDataLoader  # noqa: E402

from trainers import tiny  # noqa: E402
from trainers.with_verl_megatron import manager_of, ppo_driver  # noqa: E402

SAVED_AT, STEPS = 3, 6


def train(flags, run, options):
    """Trains to the saved step, or with "resume" from there on. With "fresh" it forgets the moments that it loaded.

    "loads" has what each of several loads takes.
    """
    set_up, parts = cpu.training.setup_model_and_optimizer, []

    def driver(**settings):
        return ppo_driver(run, manager_of(*parts, **settings), None, StatefulDataLoader(tiny.samples(), batch_size=2))

    def set_up_and_load(*arguments, **keywords):
        parts.extend(set_up(*arguments, **keywords))
        if options.get("resume"):
            for contents in options.get("loads", [["model", "optimizer", "extra"]]):
                driver(load_contents=contents).load_checkpoint()
            state = cpu.global_vars.get_train_state()
            state.iteration, state.consumed_train_samples = SAVED_AT, SAVED_AT * cpu.get_args().global_batch_size
        for part in getattr(parts[1], "chained_optimizers", [parts[1]]) if options.get("fresh") else []:
            for moments in part.optimizer.state.values():
                for moment in moments.values():
                    moment.zero_()
        return parts

    cpu.training.setup_model_and_optimizer = set_up_and_load
    result = megatron_training.train(flags, STEPS if options.get("resume") else SAVED_AT)
    if not options.get("resume"):
        driver().save_checkpoint(SAVED_AT)
    return result


if __name__ == "__main__":
    cpu_ranks.serve(train)
