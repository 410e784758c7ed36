"""The real Orbax and Tunix restore what we write, onto a mesh."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from load_with_torch import describe
from support import CORPUS, convert, left_out

KEPT = ["orbax-dtypes", "orbax-tunix-steps", "orbax-json-item", "orbax-tunix-unsharded"]
FOREIGN = ["dcp-dtypes", "dcp-fsdp2-tp", "safetensors-dtypes", "torch-lightning", "megatron-v09-optim-flattened"]
LLAMA = "safetensors-llama-sharded"


def in_jax(requests):
    program = [sys.executable, Path(__file__).with_name("restore_with_orbax.py")]
    done = subprocess.run(
        program, input=json.dumps(requests, default=str), text=True, stdout=subprocess.PIPE, check=True
    )
    results = json.loads(done.stdout)

    def result(name):
        assert "failure" not in results[name], results[name]["failure"]
        return results[name]

    return result


def expected_of(case):
    return json.loads((CORPUS / case / "expected.json").read_text())


def path_of(case):
    return CORPUS / case / expected_of(case)["path"]


def content(tensors):
    return {name: (tensor["dtype"], tensor["shape"], tensor["sha256"]) for name, tensor in tensors.items()}


def torch_state():
    generator = torch.Generator().manual_seed(0)
    tied = torch.randn(8, 6, generator=generator)
    return {
        "model": {"embed": tied, "head": tied, "odd": torch.randn(7, 5, generator=generator)},
        "groups": [{"lr": 0.1, "betas": (0.9, 0.95), "fused": None, "amsgrad": False, "name": "é"}, {}],
        "run/name": "tiny",
        "kind": torch.float16,
        "custom_metadata": {"epoch": 3},
    }


def torch_mlp():
    generator = torch.Generator().manual_seed(0)
    shapes = {"layers.0.kernel": (8, 16), "layers.0.bias": (16,), "layers.1.kernel": (16, 8), "layers.1.bias": (8,)}
    return {name: torch.randn(shape, generator=generator) for name, shape in shapes.items()}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("orbax-writer")


@pytest.fixture(scope="module")
def saved_by_tunix(folder):
    return in_jax({"saved": ["save_with_tunix", folder / "tunix"]})("saved")


def tunix_requests(folder):
    convert(folder / "tunix/3", folder / "kept/3")
    convert(folder / "tunix/3", folder / "resharded/4", "--to", "tunix", "--layout", "fsdp=8")
    torch.save(torch_mlp() | {"epoch": 2, "rng_state": torch.ones(3)}, folder / "mlp.pt")
    convert(folder / "mlp.pt", folder / "from-torch/7", "--to", "tunix", "--layout", "fsdp=2")
    convert(folder / "mlp.pt", folder / "no-mesh/7", "--to", "tunix")
    convert(folder / "tunix/3", folder / "unnumbered", "--to", "tunix")
    requests = {run: ["with_tunix", folder / run] for run in ("kept", "resharded", "unnumbered")}
    requests |= {run: ["with_tunix", folder / run, False] for run in ("from-torch", "no-mesh")}
    return requests | {"v1": ["with_v1", folder / "from-torch/7"], "classic": ["with_manager", folder / "from-torch"]}


@pytest.fixture(scope="module")
def restored(folder, saved_by_tunix):
    requests = tunix_requests(folder)
    for case in KEPT:
        convert(path_of(case), folder / case / "1")
        requests |= {case: ["as_saved", folder / case / "1"], f"original {case}": ["as_saved", path_of(case)]}
    convert(path_of("orbax-one-array"), folder / "one-array")
    requests["one array"] = ["with_v1", folder / "one-array"]
    requests["manager"] = ["with_manager", folder / "orbax-json-item"]
    for case in FOREIGN:
        convert(path_of(case), folder / case, "--to", "orbax")
        requests[case] = ["as_saved", folder / case]
    convert(path_of(LLAMA), folder / "llama", "--to", "orbax", "--layout", "fsdp=2,tp=2")
    convert(path_of(LLAMA), folder / "plain", "--to", "orbax")
    convert(path_of("orbax-tunix-steps"), folder / "remeshed", "--layout", "fsdp=4,tp=2")
    torch.save(torch_state(), folder / "state.pt")
    assert left_out(convert(folder / "state.pt", folder / "state", "--to", "orbax", "--layout", "fsdp=4")) == ["kind"]
    requests |= {name: ["as_saved", folder / name] for name in ("llama", "remeshed", "state")}
    return in_jax(requests | {f"{name} elsewhere": ["onto_another_mesh", folder / name] for name in ("llama", "plain")})


@pytest.mark.parametrize("case", KEPT)
def test_an_orbax_source_keeps_its_tree_its_kinds_of_array_and_its_sharding(restored, case):
    assert restored(case)["tensors"]
    assert restored(case) == restored(f"original {case}")


def test_a_tree_that_is_one_array_is_restored_as_an_array(restored):
    assert content(restored("one array")["tensors"]) == content(expected_of("orbax-one-array")["tensors"])
    assert restored("one array")["structure"] == "PyTreeDef({'state': *})"


def test_tunix_finds_the_step_in_a_target_without_a_number(restored):
    assert restored("unnumbered") == restored("kept")


def test_a_manager_finds_the_json_items(restored):
    wanted = expected_of("orbax-json-item")
    assert content(restored("manager")["tensors"]) == content(wanted["tensors"])
    config = {name: repr(value) for name, value in wanted["values"].items() if name.startswith("config.")}
    assert config
    assert config.items() <= restored("manager")["values"].items()


@pytest.mark.parametrize("case", FOREIGN)
def test_another_format_keeps_its_names_and_bits(restored, case):
    assert content(expected_of(case)["tensors"]).items() <= content(restored(case)["tensors"]).items()


def test_a_layout_becomes_a_mesh_and_partition_specs(restored):
    found = restored("llama")["tensors"]
    assert content(found) == content(expected_of(LLAMA)["tensors"])
    assert all(tensor["mesh"] == {"fsdp": 2, "tp": 2} for tensor in found.values())
    assert found["model.layers.0.self_attn.q_proj.weight"]["spec"][0] == ["tp", "fsdp"]
    assert found["model.layers.0.self_attn.o_proj.weight"]["spec"] == ["fsdp", "tp"]


def test_another_layout_keeps_the_saved_partition_specs(restored):
    found = restored("remeshed")["tensors"]
    assert content(found) == content(expected_of("orbax-tunix-steps")["tensors"])
    kernel = found["model_params.w1.kernel.value"]
    assert (kernel["mesh"], kernel["spec"]) == ({"fsdp": 4, "tp": 2}, ["fsdp", "tp"])


@pytest.mark.parametrize("name", ["llama", "plain"])
def test_it_restores_onto_a_mesh_of_the_callers_choice(restored, name):
    found = restored(f"{name} elsewhere")["tensors"]
    assert content(found) == content(expected_of(LLAMA)["tensors"])
    assert all(tensor["mesh"] == {"x": 4, "y": 2} for tensor in found.values())


def test_values_nesting_ties_and_uneven_shards(restored):
    found = restored("state")
    assert content(found["tensors"]) == content({f"model.{k}": describe(v) for k, v in torch_state()["model"].items()})
    assert (found["tensors"]["model.head"]["spec"][0], found["tensors"]["model.odd"]["spec"]) == ("fsdp", [])
    group = {"lr": "0.1", "betas.0": "0.9", "betas.1": "0.95", "fused": "None", "amsgrad": "False", "name": "'é'"}
    wanted = {f"groups.0.{key}": text for key, text in group.items()} | {"groups.1": "{}", "run/name": "'tiny'"}
    assert found["values"] == wanted
    assert "'betas': [*, *]" in found["structure"]


@pytest.mark.parametrize(("run", "step"), [("kept", 3), ("resharded", 4)])
def test_tunix_restores_its_own_step_after_a_conversion(restored, saved_by_tunix, run, step):
    found = restored(run)
    assert (found["step"], found["custom"]) == (step, {"epoch": 1, "sizes": [1, 2.5]})
    assert content(found["tensors"]) == content(saved_by_tunix["tensors"])
    assert found["kinds"] == saved_by_tunix["kinds"]
    assert found["tensors"]["model_params.layers.0.kernel"]["mesh"] == {"fsdp": 4, "tp": 2}


@pytest.mark.parametrize("run", ["from-torch", "no-mesh"])
def test_tunix_restores_weights_from_torch(restored, run):
    found = restored(run)
    assert (found["step"], found["custom"]) == (7, {"epoch": 2})
    for name, tensor in torch_mlp().items():
        spec = ["fsdp", "tp"][: tensor.ndim]
        assert found["tensors"][f"model_params.{name}"] == describe(tensor) | {
            "mesh": {"fsdp": 4, "tp": 2},
            "spec": spec,
        }


@pytest.mark.parametrize("interface", ["v1", "classic"])
def test_both_interfaces_of_orbax_restore_a_tunix_step(restored, interface):
    wanted = {f"model_params.{name}.value": describe(tensor) for name, tensor in torch_mlp().items()}
    wanted["extra_state.rng_state"] = describe(torch.ones(3))
    assert content(restored(interface)["tensors"]) == content(wanted)
