"""Whether a trainer has resumed from a converted step as it would have from its own.

A snapshot is {"weights", "exp_avg", "exp_avg_sq"}, each a dict of whole tensors by name. A run is {"loaded", "final"}:
the snapshots before and after its steps. fsdp_training.py and megatron_training.py give such runs.
"""

import torch

MOMENTS = ("exp_avg", "exp_avg_sq")
ACROSS_FRAMEWORKS = 1e-4


def largest_difference(found, wanted):
    """Between two dicts of tensors with the same names and shapes. NaN if there is one."""
    assert wanted, "there is nothing to compare"
    assert {name: tensor.shape for name, tensor in found.items()} == {name: t.shape for name, t in wanted.items()}
    return torch.stack([(found[name].double() - wanted[name].double()).abs().max() for name in wanted]).max().item()


def assert_same_moments(loaded, saved):
    for kind in MOMENTS:
        assert set(loaded[kind]) == set(saved[kind]), kind
        assert any(moment.count_nonzero() for moment in saved[kind].values()), f"{kind} was never trained"
        for name, moment in saved[kind].items():
            assert loaded[kind][name].dtype == moment.dtype, f"{kind} of {name}"
            assert torch.equal(loaded[kind][name], moment), f"{kind} of {name}"


def assert_resumed(resumed, saved, unbroken, control, tolerance=0.0):
    """`resumed` is the run from our target, and `control` one from the same weights with a fresh optimizer.

    `saved` is the snapshot that was converted. `unbroken` is the last one of the trainer's own resume, or of a run
    that never stopped. All must have the same names. Where there are master weights, "param", those are compared.
    """

    def weights_in(snapshot):
        return snapshot["param" if "param" in unbroken else "weights"]

    assert_same_moments(resumed["loaded"], saved)
    assert largest_difference(weights_in(resumed["final"]), weights_in(unbroken)) <= tolerance
    missed_by = largest_difference(weights_in(control["final"]), weights_in(unbroken))
    assert missed_by > max(3 * tolerance, 1e-6), "a fresh optimizer passes too, so the comparison proves nothing"
