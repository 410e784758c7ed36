"""Sizes and counts beyond what 32 and 16 bits hold."""

import zipfile

import pytest
import torch

from support import convert


def test_more_records_than_a_plain_zip_can_count(tmp_path):
    numbers = torch.arange(66_000)
    torch.save({str(i): number for i, number in enumerate(numbers)}, tmp_path / "source.pt")
    convert(tmp_path / "source.pt", tmp_path / "out.pt")
    assert len(zipfile.ZipFile(tmp_path / "out.pt").namelist()) > 2**16
    assert torch.equal(torch.stack(list(torch.load(tmp_path / "out.pt", weights_only=False).values())), numbers)


@pytest.mark.full
def test_a_tensor_past_4_gib_in_both_directions(tmp_path):
    row = (torch.arange(1_000_003) % 251).to(torch.uint8)
    state = {"large": row.expand(4300, -1), "after": torch.arange(5)}
    torch.save(state, tmp_path / "small.pt")
    convert(tmp_path / "small.pt", tmp_path / "ours.pt")
    ours = torch.load(tmp_path / "ours.pt", mmap=True)
    assert ours["large"].untyped_storage().nbytes() > 2**32
    assert all(torch.equal(ours[name], state[name]) for name in state)

    torch.save(ours, tmp_path / "theirs.pt")
    (tmp_path / "ours.pt").unlink()
    convert(tmp_path / "theirs.pt", tmp_path / "again.pt")
    again = torch.load(tmp_path / "again.pt", mmap=True)
    assert all(torch.equal(again[name], state[name]) for name in state)
    for file in tmp_path.iterdir():
        file.unlink()
