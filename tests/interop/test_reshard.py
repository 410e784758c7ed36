"""Real PyTorch saves on four ranks, we reshard, and real PyTorch loads on another number."""

import pytest
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch import nn
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

from support import assert_same, convert, gathered, on_ranks


class Net(nn.Module):
    """Llama's names, and sizes that 3 and 4 ranks do not divide. Some ranks hold none of the head."""

    def __init__(self):
        super().__init__()
        self.embed_tokens = nn.Embedding(37, 10)
        self.up_proj = nn.Linear(10, 28)
        self.down_proj = nn.Linear(28, 10)
        self.norm = nn.LayerNorm(10)
        self.score = nn.Linear(10, 2)

    def forward(self, tokens):
        return self.score(self.norm(self.down_proj(self.up_proj(self.embed_tokens(tokens)).relu())))


class Trainer:
    def __init__(self, fsdp, tp, seed, learning_rate):
        torch.manual_seed(seed)
        mesh = init_device_mesh("cpu", (fsdp, tp), mesh_dim_names=("fsdp", "tp"))
        self.model = Net()
        if tp > 1:
            parallelize_module(self.model, mesh["tp"], {"up_proj": ColwiseParallel(), "down_proj": RowwiseParallel()})
        fully_shard(self.model, mesh=mesh["fsdp"])
        self.optimizer = torch.optim.Adam(self.model.parameters(), lr=learning_rate, foreach=False)
        self.steps = 0

    def step(self):
        self.optimizer.zero_grad()
        self.model(torch.randint(37, (4, 6))).square().mean().backward()
        self.optimizer.step()
        self.steps += 1

    def state_dict(self):
        model, optimizer = get_state_dict(self.model, self.optimizer)
        return {"model": model, "optim": optimizer, "steps": self.steps}

    def load_state_dict(self, state):
        set_state_dict(self.model, self.optimizer, model_state_dict=state["model"], optim_state_dict=state["optim"])
        self.steps = state["steps"]


def train_and_save(folder):
    trainer = Trainer(fsdp=4, tp=1, seed=1, learning_rate=0.02)
    for _ in range(3):
        trainer.step()
    dcp.save({"app": trainer}, checkpoint_id=folder / "fsdp4")
    truth = gathered(trainer.state_dict())
    if dist.get_rank() == 0:
        torch.save(truth, folder / "truth.pt")


def assert_own_shards_are_in_own_file(checkpoint, weights):
    """So each rank reads one whole item for each of its shards, which is the point of resharding."""
    metadata = dcp.FileSystemReader(checkpoint).read_metadata()
    files = {(index.fqn, index.offset): place.relative_path for index, place in metadata.storage_data.items()}
    for name, weight in weights.items():
        assert isinstance(weight, DTensor)
        (own,) = weight.__create_chunk_list__()
        if weight.device_mesh.size() == dist.get_world_size() and "bias" not in name and own.sizes.numel():
            assert own in metadata.state_dict_metadata[f"app.model.{name}"].chunks, name
            assert files[f"app.model.{name}", own.offsets] == f"__{dist.get_rank()}_0.distcp", name


def load_and_resume(checkpoint, truth, fsdp, tp):
    trainer = Trainer(fsdp, tp, seed=2, learning_rate=0.5)
    dcp.load({"app": trainer}, checkpoint_id=checkpoint)
    assert_same(gathered(trainer.state_dict()), torch.load(truth))
    assert_own_shards_are_in_own_file(checkpoint, trainer.state_dict()["model"])
    trainer.step()
    assert all(state["step"] == 4 for state in trainer.optimizer.state.values())


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("saved")
    on_ranks(4, train_and_save, folder)
    assert torch.load(folder / "truth.pt")["optim"]["state"]["up_proj.weight"]["exp_avg"].any()
    return folder


@pytest.mark.parametrize(("fsdp", "tp"), [(2, 1), (3, 1), (2, 2)])
def test_other_ranks_resume_from_our_reshard_bit_for_bit(saved, tmp_path, fsdp, tp):
    convert(saved / "fsdp4", tmp_path / "out", "--layout", f"fsdp={fsdp},tp={tp}")
    on_ranks(fsdp * tp, load_and_resume, tmp_path / "out", saved / "truth.pt", fsdp, tp)


def test_the_way_through_one_torch_file_loses_nothing(saved, tmp_path):
    convert(saved / "fsdp4", tmp_path / "whole.pt", "--to", "torch")
    assert_same(torch.load(tmp_path / "whole.pt", mmap=True)["app"], torch.load(saved / "truth.pt"))
    convert(tmp_path / "whole.pt", tmp_path / "out", "--to", "dcp", "--layout", "fsdp=3")
    on_ranks(3, load_and_resume, tmp_path / "out", saved / "truth.pt", 3, 1)
