"""Fresh files from h5py read as h5py reads them, and what h5py would silently get wrong is refused."""

import hashlib
import itertools
import json
import math
import shutil
import struct
import subprocess
import sys
import zlib

import h5py
import numpy as np
import pytest

from support import ROOT, convert, listing, shardwright

PROGRAM = ROOT / "build/bin/shardwright"
DTYPES = ["?", "i1", "u1"] + [
    order + code for order in "<>" for code in ("i2", "u2", "i4", "u4", "i8", "u8", "f2", "f4", "f8", "c8", "c16")
]


def described(array):
    array = np.asarray(array)
    raw = array.astype(array.dtype.newbyteorder("<")).tobytes()
    return {"dtype": array.dtype.name, "shape": list(array.shape), "sha256": hashlib.sha256(raw).hexdigest()}


def assert_read_as_by_h5py(path):
    with h5py.File(path) as file:
        names = []
        file.visititems(lambda name, node: names.append(name) if isinstance(node, h5py.Dataset) else None)
        wanted = {name.replace("/", "."): described(file[name][()]) for name in names}
    assert wanted
    assert listing(path)["tensors"] == wanted
    return wanted


def damage_of(path):
    """The warnings of a listing, and a check that the lost bytes are never read."""
    shardwright("ls", path, "--sha256", status=2)
    return shardwright("ls", path, status=1).stderr


def random_array(rng, shape, dtype):
    numbers = rng.normal(size=shape) * 30
    if np.dtype(dtype).kind == "c":
        numbers = numbers + 1j * rng.normal(size=shape)
    return (numbers > 0) if dtype == "?" else np.asarray(abs(numbers) if "u" in dtype else numbers).astype(dtype)


def random_shape(rng):
    return tuple(rng.integers(1, 14, rng.integers(1, 5)).tolist())


def random_box(rng, shape):
    return tuple(slice(*sorted(rng.choice(extent + 1, 2, replace=False).tolist())) for extent in shape)


def random_storage(rng, shape, dtype):
    if rng.random() < 0.2:
        return {}
    options = {"chunks": tuple(int(rng.integers(1, extent + 1)) for extent in shape)}
    options |= {"shuffle": rng.random() < 0.5, "fletcher32": rng.random() < 0.5}
    options["maxshape"] = tuple(None if rng.random() < 0.3 else extent for extent in shape)
    if rng.random() < 0.6:
        options["compression"] = "gzip"
    elif np.dtype(dtype).kind in "iu":
        options |= {"scaleoffset": 0, "fletcher32": False}
    return options


@pytest.mark.parametrize("seed", range(8))
def test_random_datasets(seed, tmp_path):
    rng = np.random.default_rng(seed)
    path = tmp_path / "random.h5"
    libver = ("earliest", "v110") if seed % 2 else ("v110", "v110")
    with h5py.File(path, "w", libver=libver, userblock_size=[0, 512, 4096][seed % 3]) as file:
        for number in range(60):
            shape, dtype = random_shape(rng), str(rng.choice(DTYPES))
            fill = random_array(rng, (), dtype) if rng.random() < 0.5 else None
            name = f"group{number % 4}/inner{number % 3}/{number}"
            dataset = file.create_dataset(name, shape, dtype, fillvalue=fill, **random_storage(rng, shape, dtype))
            for box in [[...], [...], [random_box(rng, shape)], []][rng.integers(4)]:
                dataset[box] = random_array(rng, shape, dtype)[box]
    wanted = assert_read_as_by_h5py(path)
    # Tiles this small start and end inside chunks.
    convert(path, tmp_path / "out", "--to", "dcp", "--memory", "64KiB", "--allow", "never-written")
    assert listing(tmp_path / "out")["tensors"] == wanted


def test_filters_in_any_order_and_chunks_that_skip_one(tmp_path):
    data = random_array(np.random.default_rng(0), (21, 10), "<i2")
    with h5py.File(tmp_path / "order.h5", "w") as file:
        for order in itertools.permutations(["set_shuffle", "set_deflate", "set_fletcher32"]):
            properties = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
            properties.set_chunk((5, 3))
            for step in order:
                getattr(properties, step)()
            file.create_dataset("-".join(order), data=data, dcpl=properties)
        direct = file.create_dataset("direct", (2, 10), "<i2", chunks=(1, 10), compression="gzip", shuffle=True)
        direct.id.write_direct_chunk((0, 0), data[0].tobytes(), filter_mask=0b11)
        direct.id.write_direct_chunk((1, 0), zlib.compress(data[1].tobytes()), filter_mask=0b01)
        file.create_dataset("szip", data=np.arange(4000, dtype="i4").reshape(40, 100), compression="szip")
    assert_read_as_by_h5py(tmp_path / "order.h5")


def random_parts(rng, shape):
    """Indexes that tile `shape`: a grid of boxes, every n-th element of an axis, or arbitrary indexes on an axis."""
    axis, kind = int(rng.integers(len(shape))), rng.integers(4)
    before = (slice(None),) * axis
    if kind == 0:
        return [(*before, slice(start, None, 3)) for start in range(min(3, shape[axis]))]
    if kind == 1:
        groups = np.array_split(rng.permutation(shape[axis]), min(2, shape[axis]))
        return [(*before, sorted(group.tolist())) for group in groups]
    cuts = [sorted({0, extent, int(rng.integers(extent))}) for extent in shape]
    return list(itertools.product(*([slice(*pair) for pair in itertools.pairwise(ends)] for ends in cuts)))


def random_source(rng, file, name, shape, dtype):
    """A new dataset, and a selection of it that has as many elements as `shape`."""
    step = int(rng.integers(1, 3))
    stored, index = [
        (shape, ...),
        ((math.prod(shape),), ...),
        (tuple(step * n + 2 for n in shape), tuple(slice(1, 1 + step * n, step) for n in shape)),
        ((2, *shape), 1),
        ((math.prod(shape), 2), (slice(None), 1)),
    ][rng.integers(5)]
    file.create_dataset(name, data=random_array(rng, stored, dtype), **random_storage(rng, stored, dtype))
    return h5py.VirtualSource(file.filename, name, stored)[index]


@pytest.mark.parametrize("seed", range(6))
def test_random_virtual_datasets(seed, tmp_path, monkeypatch):
    rng = np.random.default_rng(seed)
    (tmp_path / "saved/parts").mkdir(parents=True)
    monkeypatch.chdir(tmp_path / "saved")
    files = [h5py.File(name, "w") for name in ("all.h5", "a.h5", "b.h5", "parts/c.h5")]
    for number in range(15):
        shape, dtype = random_shape(rng), str(rng.choice(DTYPES))
        layout = h5py.VirtualLayout(shape, dtype)
        for part, index in enumerate(random_parts(rng, shape)):
            file = files[rng.integers(len(files))]
            layout[index] = random_source(rng, file, f"{number}-{part}", np.empty(shape)[index].shape, dtype)
        files[0].create_virtual_dataset(f"virtual/{number}", layout)
    for file in files:
        file.close()
    monkeypatch.chdir(tmp_path)
    shutil.move("saved", "moved")
    wanted = assert_read_as_by_h5py(tmp_path / "moved/all.h5")
    assert listing(tmp_path / "moved")["tensors"] == wanted


def write_rows(folder, count, name_of=lambda path: path.name):
    """all.h5, with a row of 'w' in each of `count` files."""
    data = np.arange(count * 6, dtype="f4").reshape(count, 6)
    layout = h5py.VirtualLayout(data.shape, "f4")
    for row in range(count):
        with h5py.File(folder / f"part{row}.h5", "w") as file:
            file.create_dataset("row", data=data[row], chunks=(4,) if row % 2 else None)
        layout[row] = h5py.VirtualSource(name_of(folder / f"part{row}.h5"), "row", (6,))
    with h5py.File(folder / "all.h5", "w") as file:
        file.create_virtual_dataset("w", layout)
    return {"w": described(data)}


def test_more_sources_than_file_descriptors(tmp_path):
    wanted = write_rows(tmp_path, 300)
    command = ["sh", "-c", 'ulimit -n 64 && exec "$@"', "sh", PROGRAM, "ls", tmp_path / "all.h5", "--json", "--sha256"]
    listed = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    assert listed["tensors"][0]["sha256"] == wanted["w"]["sha256"]


def test_a_copy_with_absolute_source_names_reads_its_own_files(tmp_path):
    (tmp_path / "first").mkdir()
    wanted = write_rows(tmp_path / "first", 3, name_of=str)
    shutil.copytree(tmp_path / "first", tmp_path / "copy")
    assert listing(tmp_path / "copy/all.h5")["tensors"] == wanted
    (tmp_path / "copy/part1.h5").unlink()
    assert "copy/part1.h5 is missing" in damage_of(tmp_path / "copy/all.h5")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ({"row": np.zeros(5, "f4")}, "5 elements where 6 are needed"),
        ({"row": np.zeros(6, "f8")}, "float64, not float32"),
        ({"other": np.zeros(6, "f4")}, "doesn't exist"),
        ({"row/inner": np.zeros(6, "f4")}, "not a dataset"),
    ],
)
def test_a_wrong_source_is_named(content, cause, tmp_path):
    write_rows(tmp_path, 3)
    with h5py.File(tmp_path / "part1.h5", "w") as file:
        file.update(content)
    assert all(word in damage_of(tmp_path / "all.h5") for word in ("'w'", "part1.h5", cause))


def test_a_source_in_the_working_directory_does_not_replace_a_lost_one(tmp_path, monkeypatch):
    (tmp_path / "saved").mkdir()
    write_rows(tmp_path / "saved", 3)
    shutil.move(tmp_path / "saved/part1.h5", tmp_path)
    monkeypatch.chdir(tmp_path)
    assert "saved/part1.h5 is missing" in damage_of("saved/all.h5")


def test_what_the_newest_library_writes_is_read_or_named(tmp_path):
    data = np.arange(24, dtype="f4")
    with h5py.File(tmp_path / "latest.h5", "w", libver="latest") as file:
        file["plain"] = data
        file.create_dataset("packed", data=data, compression="gzip")
    assert all(word in damage_of(tmp_path / "latest.h5") for word in ("'packed'", "newer form"))
    convert(tmp_path / "latest.h5", tmp_path / "out", "--to", "dcp", "--exclude", "packed")
    assert listing(tmp_path / "out")["tensors"] == {"plain": described(data)}


def test_a_file_that_its_writer_has_not_closed_is_refused(tmp_path):
    with h5py.File(tmp_path / "open.h5", "w", libver=("v110", "v110")) as file:
        file["w"] = np.ones(5)
        file.flush()
        assert "did not close" in shardwright("ls", tmp_path / "open.h5", status=2).stderr
    assert_read_as_by_h5py(tmp_path / "open.h5")


def test_a_chunk_that_a_damaged_index_hides_is_not_the_fill_value(tmp_path):
    with h5py.File(tmp_path / "index.h5", "w") as file:
        file.create_dataset("w", data=np.ones(3000, "u1"), chunks=(1000,))
    # A key of the chunk index is the stored size, the filter mask and the offset.
    content, key = (tmp_path / "index.h5").read_bytes(), struct.Struct("<IIQ").pack
    assert content.count(key(1000, 0, 1000)) == 1
    (tmp_path / "index.h5").write_bytes(content.replace(key(1000, 0, 1000), key(1000, 0, 2000)))
    assert "[1000:2000]" in shardwright("ls", tmp_path / "index.h5", "--sha256", status=2).stderr


def test_strings_are_values(tmp_path):
    with h5py.File(tmp_path / "text.h5", "w") as file:
        file["note"] = "größe\n"
        file["fixed"] = np.array([[b"a", b"bcd"], [b"", b"ef"]])
        file.create_dataset("many", data=["x", "yz"], compression="gzip")
        file["nothing"] = h5py.Empty("f4")
    wanted = {"note": "größe\n", "many.0": "x", "many.1": "yz", "nothing": None}
    wanted |= {"fixed.0.0": "a", "fixed.0.1": "bcd", "fixed.1.0": "", "fixed.1.1": "ef"}
    assert listing(tmp_path / "text.h5")["values"] == wanted


def hash_and_peak_memory(path):
    """A child's peak includes its parent's at the fork, so a small Python in between starts the program."""
    measure = "import resource as r, subprocess as s, sys; s.run(sys.argv[1:], check=True); print(r.getrusage(-1)[2])"
    command = [sys.executable, "-S", "-c", measure, PROGRAM, "ls", path, "--json", "--sha256"]
    listed, peak = subprocess.run(command, capture_output=True, text=True, check=True).stdout.rsplit(maxsplit=1)
    return json.loads(listed)["tensors"][0]["sha256"], int(peak) * 1024


@pytest.mark.parametrize(
    ("rows", "chunks"),
    [
        pytest.param(10_000, (10_000, 4096), id="one chunk"),
        pytest.param(10_000, (10_000, 64), id="columns", marks=pytest.mark.full),
        pytest.param(65_000, (65_000, 4096), id="one chunk of a gigabyte", marks=pytest.mark.full),
    ],
)
def test_memory_does_not_follow_the_chunks(rows, chunks, tmp_path):
    data = np.arange(rows * 4096, dtype="u4").reshape(rows, 4096)
    with h5py.File(tmp_path / "large.h5", "w") as file:
        file.create_dataset("w", data=data, chunks=chunks, compression=1, shuffle=True, fletcher32=True)
    digest, peak = hash_and_peak_memory(tmp_path / "large.h5")
    assert digest == hashlib.sha256(data).hexdigest()
    assert peak < 140e6 < data.nbytes


@pytest.mark.parametrize("rows", [10, 1500])
@pytest.mark.parametrize("options", [{"compression": "gzip", "compression_opts": 0}, {"fletcher32": True}])
def test_a_flipped_bit_fails_the_checksum_of_a_small_or_large_chunk(rows, options, tmp_path):
    data = np.arange(rows * 1000, dtype="u4").reshape(rows, 1000)
    with h5py.File(tmp_path / "bit.h5", "w") as file:
        start = file.create_dataset("w", data=data, chunks=data.shape, **options).id.get_chunk_info(0).byte_offset
    assert_read_as_by_h5py(tmp_path / "bit.h5")
    content = bytearray((tmp_path / "bit.h5").read_bytes())
    content[start + 1000] ^= 1
    (tmp_path / "bit.h5").write_bytes(content)
    assert "checksum" in shardwright("show", tmp_path / "bit.h5", "w", "--slice", "0:1", status=2).stderr
