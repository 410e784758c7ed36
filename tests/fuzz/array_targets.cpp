// What Orbax, Flax and NumPy write: OCDBT, zarr, msgpack and .npy.

#include <set>

#include "converters/containers/crc32c.h"
#include "converters/containers/msgpack/msgpack.h"
#include "converters/containers/ocdbt/database.h"
#include "converters/containers/ocdbt/encoding.h"
#include "converters/containers/zarr/array.h"
#include "converters/containers/zarr/metadata.h"
#include "core/base/error.h"
#include "core/base/little_endian.h"
#include "core/base/units.h"
#include "core/checkpoint/soundness.h"
#include "tests/fuzz/exercise.h"
#include "tests/fuzz/seeds.h"
#include "tests/support/places.h"

namespace shardwright::fuzz {
namespace {

/// The first byte of an input to the OCDBT target. A fuzzer could not guess checksums or get through zstd, so most
/// inputs are bodies, which get their envelope here.
enum OcdbtPart : std::uint8_t { manifest_file, manifest_body, root_body };

std::string envelope(std::string_view magic, std::string_view body) {
    std::string bytes(magic);
    append<std::uint64_t>(bytes, magic.size() + 14 + body.size());
    bytes.append(2, '\0').append(body);  // Version 0, not compressed.
    append(bytes, crc32c_of(bytes));
    return bytes;
}

std::string varint(std::size_t number) {
    std::string bytes;
    for (; number >= 0x80; number >>= 7) bytes += static_cast<char>(number | 0x80);
    return bytes + static_cast<char>(number);
}

/// One version, whose root is all of the file "root".
std::string manifest_for(char height, std::size_t root_bytes, std::size_t keys) {
    using namespace std::string_literals;
    const std::string settings = std::string(16, 'u') + "\0\0\0\4\0"s;
    const std::string files = "\1\4\0root"s;
    return settings + files + "\1\1"s + height + "\0\0"s + varint(root_bytes) + varint(keys) + "\0\0"s;
}

/// Nodes that the input refers to are looked for here.
const Files& deep_tree() {
    static const Files files = files_below(test::corpus_folder() / "orbax-deep-btree/ckpt");
    return files;
}

/// After `root_body` comes the number of keys, in a byte.
Seeds ocdbt_seeds() {
    std::set<std::string> seeds;
    const auto body_at = [](const std::string& file, std::size_t at, std::string_view magic) {
        const ByteRange place{memory_source(file, "", ""), static_cast<std::int64_t>(at),
                              load<std::int64_t>(&file[at + 4])};
        return ocdbt::read_body(place, magic);
    };
    for (const std::string& file : fixtures("*/orbax-de*/manifest.ocdbt", kibibyte)) {
        seeds.insert(char{manifest_file} + file);
        seeds.insert(char{manifest_body} + body_at(file, 0, ocdbt::manifest_magic));
    }
    for (const std::string& file : fixtures("*/orbax-[dz]*/d/*", 16 * kibibyte)) {
        const std::size_t at = file.rfind(ocdbt::node_magic);
        if (at == std::string::npos) continue;
        const std::string body = body_at(file, at, ocdbt::node_magic);
        ocdbt::BodyReader fields(body);
        fields.byte();
        fields.files("");
        if (body.size() <= 8 * kibibyte) {
            seeds.insert(std::string{root_body, static_cast<char>(fields.number())} + body);
        }
    }
    return {seeds.begin(), seeds.end()};
}

void run_ocdbt(std::string_view input) {
    if (input.size() < 3) return;
    Files files = deep_tree();
    std::string manifest(input.substr(1));
    if (input[0] == root_body) {
        const std::string root = envelope(ocdbt::node_magic, input.substr(2));
        files = with_file(std::move(files), "root", root);
        manifest = manifest_for(input[2], root.size(), static_cast<unsigned char>(input[1]));
    }
    if (input[0] != manifest_file) manifest = envelope(ocdbt::manifest_magic, manifest);
    const ocdbt::Database database(*memory_folder(with_file(std::move(files), ocdbt::manifest_name, manifest)), "");
    for (const std::string& name : database.list().files) exercise(*database.open(name));
    for (const std::string& name : database.list().folders) {
        if (const SharedSource metadata = database.find(name + "/.zarray")) exercise(*metadata);
    }
}

/// Has one array, all of whose files have one content. Its grid is kept small, so that runs stay quick.
class OneArray final : public Store {
public:
    OneArray(std::string_view metadata, std::string_view chunk)
        : metadata_(memory_source(std::string(metadata), zarr::version_2_name, "metadata")),
          chunk_(chunk.empty() ? nullptr : memory_source(std::string(chunk), "chunk", "chunk")) {}

    [[nodiscard]] FileLabel label(const std::string& name) const override { return name; }
    [[nodiscard]] const Listing& list() const override { return listing_; }

    [[nodiscard]] SharedSource find(const std::string& name) const override {
        if (++lookups_ > 300) throw Error(ErrorKind::unsupported, "enough chunks");
        return name.ends_with(zarr::version_2_name) ? metadata_ : chunk_;
    }

private:
    SharedSource metadata_;
    SharedSource chunk_;
    Listing listing_;
    mutable int lookups_ = 0;
};

/// An array's metadata, a zero byte, and its first file.
Seeds zarr_seeds() {
    std::set<std::string> seeds;
    const auto add_arrays = [&](const Store& store) {
        for (const std::string& name : store.list().folders) {
            if (!zarr::has_array(store, name)) continue;
            const auto files = zarr::open_array(store, name, zarr::AbsentChunk::is_fill_value).files;
            seeds.insert(files.front()->read_all(mebibyte) + '\0' + files.back()->head(2 * kibibyte));
        }
    };
    for (const auto& manifest : fixture_paths("*/orbax-[adz]*/manifest.ocdbt", kibibyte)) {
        add_arrays(ocdbt::Database(*folder_store(manifest.parent_path()), ""));
    }
    add_arrays(
        *folder_store(fixture_paths("*/megatron-v09-zarr/*/.zarray", kibibyte).at(0).parent_path().parent_path()));
    return {seeds.begin(), seeds.end()};
}

void run_zarr(std::string_view input) {
    const std::size_t end = std::min(input.find('\0'), input.size());
    const OneArray store(input.substr(0, end), input.substr(std::min(end + 1, input.size())));
    const auto absent = input.size() % 2 == 0 ? zarr::AbsentChunk::is_fill_value : zarr::AbsentChunk::is_damage;
    Checkpoint checkpoint;
    checkpoint.tensors.push_back(zarr::open_array(store, "array", absent).tensor);
    check_index(checkpoint);
    exercise(checkpoint);
}

Seeds msgpack_seeds() {
    Seeds seeds = fixtures("*.msgpack", 8 * kibibyte);
    for (std::string& aggregate : fixtures("*/orbax-*/checkpoint", 8 * kibibyte)) seeds.push_back(std::move(aggregate));
    return seeds;
}

void run_msgpack(std::string_view input) {
    std::ignore = describe(msgpack::parse(ByteRange::all_of(memory_source(std::string(input), "", "input"))), 1000);
    plan_writing(open_and_exercise(with_file({}, "flax_model.msgpack", input), "flax_model.msgpack"), "orbax");
}

Seeds numpy_seeds() {
    return fixtures("*.np[yz]", 16 * kibibyte);
}

void run_numpy(std::string_view input) {
    plan_writing(open_and_exercise(with_file({}, "weights.npz", input), "weights.npz"), "safetensors");
}

}  // namespace

const Target ocdbt_target{"ocdbt", ocdbt_seeds, run_ocdbt};
const Target zarr_target{"zarr", zarr_seeds, run_zarr};
const Target msgpack_target{"msgpack", msgpack_seeds, run_msgpack};
const Target numpy_target{"numpy", numpy_seeds, run_numpy};

}  // namespace shardwright::fuzz
