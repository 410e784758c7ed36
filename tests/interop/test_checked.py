"""`shardwright families` calls a mapping verified exactly where a test holds it to the trainer's logits."""

import json

import test_bridge
import test_maxtext
import test_megatron_families
import test_nemo
import test_torchtitan
import test_tunix
from support import shardwright

# Each takes a `family`: a model type, and perhaps a variant after a dash.
JUDGES = {
    "maxtext": [test_maxtext.test_a_model_goes_to_maxtext_and_back],
    "megatron": [
        test_megatron_families.test_a_family_goes_to_megatron_and_back,
        test_bridge.test_bridge_opens_our_import_by_itself,
        test_bridge.test_a_family_goes_to_bridge_and_back,
    ],
    "nemo": [test_nemo.test_a_family_goes_to_nemo_and_back],
    "torchtitan": [test_torchtitan.test_a_family_goes_to_torchtitan_and_back],
    "tunix": [test_tunix.test_a_model_goes_to_tunix_and_back],
}


def model_types_of(test):
    assert not {"skip", "skipif", "xfail"} & {mark.name for mark in test.pytestmark}
    (families,) = (mark.args[1] for mark in test.pytestmark if mark.args[:1] == ("family",))
    return {family.partition("-")[0] for family in families}


def test_what_is_called_verified_is_what_the_trainers_judge():
    families = json.loads(shardwright("families", "--json").stdout)["families"]
    claimed = {
        (trainer, family["model_type"])
        for family in families
        for trainer, check in family["checked"].items()
        if check["verified"]
    }
    judged = {(trainer, name) for trainer, tests in JUDGES.items() for test in tests for name in model_types_of(test)}
    assert claimed == judged
