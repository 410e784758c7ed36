// What PyTorch, Hugging Face and NeMo write: pickle, zip, tar, TorchScript, and the headers and indexes.

#include <fmt/format.h>

#include <array>
#include <numeric>

#include "converters/containers/pickle/pickler.h"
#include "converters/containers/pickle/unpickle.h"
#include "converters/containers/tar.h"
#include "converters/containers/zip/reader.h"
#include "converters/containers/zip/signatures.h"
#include "converters/formats/torch/script.h"
#include "core/base/error.h"
#include "core/base/little_endian.h"
#include "core/checkpoint/value_walk.h"
#include "tests/fuzz/exercise.h"
#include "tests/fuzz/seeds.h"
#include "tests/support/torch_archive.h"

namespace shardwright::fuzz {
namespace {

SharedSource source_of(std::string_view input) {
    return memory_source(std::string(input), "input", "input");
}

Seeds pickle_seeds() {
    Seeds seeds = fixtures("*.pkl", 8 * kibibyte);
    for (const std::string& file : fixtures("*.pt", mebibyte)) {
        if (!file.starts_with(zip::local_signature) || file.find(zip::end_signature) == std::string::npos) continue;
        const zip::Reader archive(ByteRange::all_of(source_of(file)));
        for (const auto& [name, record] : archive.records()) {
            if (name.ends_with("/data.pkl") && record.size <= 6 * kibibyte) {
                seeds.push_back(archive.read(record, record.size));
            }
        }
    }
    return seeds;
}

std::string pickled(ValueRef value) {
    pickle::Pickler pickler;
    pickler.value(value);
    return pickler.finish();
}

void run_pickle(std::string_view input) {
    const Value value = pickle::unpickle(std::string(input)).root;
    if (blobs_in(value).empty()) {
        const auto again = pickle::try_unpickle(std::make_shared<const std::string>(pickled(value)));
        require(again && again->root.kind() == value.kind(), "what we pickle, we can read");
    }
    const Checkpoint checkpoint = open_and_exercise(with_file({}, "model.pt", test::torch_archive(input)), "model.pt");
    constexpr std::array formats{"torch", "dcp", "orbax", "safetensors"};
    plan_writing(checkpoint, formats[input.size() % formats.size()]);
}

Seeds zip_seeds() {
    Seeds seeds = fixtures("*/torch-*.pt", 6 * kibibyte);
    for (std::string& keras : fixtures("*.keras", 64 * kibibyte)) seeds.push_back(std::move(keras));
    return seeds;
}

void run_zip(std::string_view input) {
    // torch's older format is pickles and storages in a row, and is told apart by the same reader.
    if (!input.starts_with('\x80') && !input.starts_with('L')) {
        const zip::Reader archive(ByteRange::all_of(source_of(input)));
        for (const auto& [name, record] : archive.records()) {
            const ByteRange content = archive.locate(record);
            exercise(*range_source(content, name, name));
        }
        // What a Keras archive holds is parsed by libhdf5, and not by us.
        if (input.find(".h5") != std::string_view::npos) return;
    }
    open_and_exercise(with_file({}, "model.pt", input), "model.pt");
}

/// Gives each block that looks like a header its checksum.
std::string with_tar_checksums(std::string_view input) {
    std::string archive(input);
    for (std::size_t at = 0; at + 512 <= archive.size(); at += 512) {
        if (archive.compare(at + 257, 5, "ustar") != 0) continue;
        archive.replace(at + 148, 8, 8, ' ');
        const auto* block = reinterpret_cast<const unsigned char*>(&archive[at]);
        archive.replace(at + 148, 7, fmt::format("{:06o}{}", std::accumulate(block, block + 512, 0), '\0'));
    }
    return archive;
}

/// Each archive as it is, and gzipped in one stored block.
Seeds tar_seeds() {
    Seeds seeds;
    for (const std::string& archive : fixtures("*.nemo", 32 * kibibyte)) {
        std::string gzipped("\x1f\x8b\x08\0\0\0\0\0\0\3\1", 11);
        append(gzipped, static_cast<std::uint16_t>(archive.size()));
        append(gzipped, static_cast<std::uint16_t>(~archive.size()));
        seeds.insert(seeds.end(), {archive, gzipped + archive});
    }
    return seeds;
}

void exercise_members(const Store& folder, int depth) {
    for (const std::string& name : folder.list().files) {
        require(name != ".." && name.find('/') == std::string::npos, "a member's name stays in its folder");
        exercise(*folder.open(name));
    }
    for (const std::string& name : folder.list().folders) {
        if (const auto inner = folder.subfolder(name); inner && depth < 8) exercise_members(*inner, depth + 1);
    }
}

void run_tar(std::string_view input) {
    const SharedSource file = source_of(with_tar_checksums(input));
    std::ignore = tar::looks_like_archive(file);
    exercise_members(*tar::open(file), 0);
}

/// The headers alone, so that the fuzzer spends no time on tensors or on the length in front.
Seeds safetensors_seeds() {
    Seeds seeds;
    for (const std::string& file : fixtures("*/corpus/*.safetensors", mebibyte)) {
        const auto length = load<std::uint64_t>(file.data());
        if (length <= 4 * kibibyte) seeds.push_back(file.substr(8, length));
    }
    return seeds;
}

void run_safetensors(std::string_view input) {
    std::string file;
    if (input.starts_with('{')) append(file, std::uint64_t{input.size()});
    file.append(input).append(4 * kibibyte, '\1');
    const bool is_of_a_rank = input.find("DCP_SHARDING_INFO") != std::string_view::npos;
    const std::string name = is_of_a_rank ? "shard-00001-model.safetensors" : "model.safetensors";
    open_and_exercise(with_file({}, name, file), name);
}

const std::vector<Files>& dcp_folders() {
    static const std::vector<Files> folders = [] {
        std::vector<Files> found;
        for (const auto& index : fixture_paths("*/.metadata", 8500)) found.push_back(files_below(index.parent_path()));
        return found;
    }();
    return folders;
}

/// The first byte says which folder the index is for.
Seeds dcp_index_seeds() {
    Seeds seeds;
    for (const Files& folder : dcp_folders()) {
        seeds.push_back(static_cast<char>(seeds.size()) + *folder.at(".metadata"));
    }
    return seeds;
}

void run_dcp_index(std::string_view input) {
    if (input.empty()) return;
    const Files& folder = dcp_folders()[static_cast<unsigned char>(input[0]) % dcp_folders().size()];
    open_and_exercise(with_file(folder, ".metadata", input.substr(1)));
}

/// The pickle's length in four bytes, the pickle, and the code of all classes.
Seeds script_seeds() {
    Seeds seeds;
    for (const std::string& file : fixtures("*/torch-script*/*.pt", mebibyte)) {
        const zip::Reader archive(ByteRange::all_of(source_of(file)));
        std::string code;
        std::string seed;
        for (const auto& [name, record] : archive.records()) {
            if (name.ends_with(".py")) code += archive.read(record, record.size);
            if (!name.ends_with("/data.pkl")) continue;
            append(seed, static_cast<std::uint32_t>(record.size));
            seed += archive.read(record, record.size);
        }
        seeds.push_back(seed + code);
    }
    return seeds;
}

void run_script(std::string_view input) {
    if (input.size() < 4) return;
    const std::string_view pickle = input.substr(4, load<std::uint32_t>(input.data()));
    const auto read_code = [&](const std::string&) { return std::string(input.substr(4 + pickle.size())); };
    std::ignore = torch::script_state(pickle::unpickle(std::string(pickle)).root, read_code);
}

Seeds item_index_seeds() {
    return fixtures("*/metadata.pkl", 64 * kibibyte);
}

void run_item_index(std::string_view input) {
    static const Files step = files_below(fixture_paths("*/metadata.pkl", 64 * kibibyte).at(0).parent_path());
    open_and_exercise(with_file(step, "metadata.pkl", input)).require_sound();
}

}  // namespace

const Target pickle_target{"pickle", pickle_seeds, run_pickle};
const Target zip_target{"zip", zip_seeds, run_zip};
const Target script_target{"torchscript", script_seeds, run_script};
const Target item_index_target{"item-index", item_index_seeds, run_item_index};
const Target tar_target{"tar", tar_seeds, run_tar};
const Target safetensors_target{"safetensors", safetensors_seeds, run_safetensors};
const Target dcp_index_target{"dcp-index", dcp_index_seeds, run_dcp_index};

}  // namespace shardwright::fuzz
