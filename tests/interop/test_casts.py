"""--dtype gives torch's bits, and `show --out` gives what NumPy loads."""

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file

from support import convert, shardwright

SMALL = [torch.float8_e4m3fn, torch.float8_e5m2, torch.float8_e4m3fnuz, torch.float8_e5m2fnuz]
FLOATS = [torch.float64, torch.float32, torch.bfloat16, torch.float16, *SMALL]


def bits_of(tensor):
    return tensor.view({1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}[tensor.element_size()])


@pytest.fixture(scope="module")
def patterns(tmp_path_factory):
    """Every 8-bit and 16-bit pattern; for float32, every upper half with lower halves around each tie."""
    every = torch.arange(-(2**15), 2**15, dtype=torch.int32)
    lower = torch.tensor([0, 1, 0x0FFF, 0x1000, 0x1001, 0x3000, 0x7FFF, 0x8000, 0x8001, 0xFFFF], dtype=torch.int32)
    singles = ((every << 16)[:, None] | lower).flatten().view(torch.float32)
    doubles = singles.double().view(torch.int64)
    tensors = {str(dtype): torch.arange(256, dtype=torch.uint8).view(dtype) for dtype in SMALL}
    tensors |= {str(dtype): every.short().view(dtype) for dtype in (torch.float16, torch.bfloat16)}
    tensors |= {"singles": singles, "doubles": torch.cat([doubles - 1, doubles + 2**28]).view(torch.float64)}
    tensors |= {"integers": every, "flags": every > 0}
    file = tmp_path_factory.mktemp("patterns") / "all.safetensors"
    save_file(tensors, file)
    return file


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_a_cast_gives_the_bits_that_torch_gives(patterns, dtype, tmp_path):
    convert(patterns, tmp_path / "cast.safetensors", "--dtype", dtype, "--allow", "cast-overflow,float8-unscaled")
    cast = load_file(tmp_path / "cast.safetensors")
    for name, source in load_file(patterns).items():
        wanted = source.to(dtype) if source.is_floating_point() else source
        assert cast[name].dtype == wanted.dtype
        # Which NaN torch makes differs between its vector and scalar loops, so any NaN will do.
        is_nan = wanted.double().isnan()
        assert torch.equal(cast[name].double().isnan(), is_nan), name
        assert torch.equal(bits_of(cast[name])[~is_nan], bits_of(wanted)[~is_nan]), name


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.int16, torch.bool, torch.complex64], ids=str)
def test_numpy_loads_a_saved_slice(dtype, tmp_path):
    tensor = (torch.arange(60).reshape(3, 4, 5) % 7).to(dtype)
    torch.save({"cube": tensor.permute(2, 0, 1)}, tmp_path / "source.pt")
    shardwright("show", tmp_path / "source.pt", "cube", "--slice", "1:4,-1", "--out", tmp_path / "part.npy")
    wanted = tensor.permute(2, 0, 1)[1:4, -1]
    wanted = wanted.float() if dtype == torch.bfloat16 else wanted
    np.testing.assert_array_equal(np.load(tmp_path / "part.npy"), wanted.numpy(), strict=True)
