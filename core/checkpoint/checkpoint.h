#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "core/base/error.h"
#include "core/checkpoint/entry.h"

namespace shardwright {

enum class DamageKind : std::uint8_t {
    index,       ///< It contradicts itself, or describes something that cannot be read.
    unfinished,  ///< By the signs that the trainer leaves.
    file,        ///< One is missing, short, or not what the index says.
    coverage,    ///< A tensor's shards leave a hole or overlap.
};

/// Something that keeps entries from being read: a missing or short file, a hole in a tensor.
struct Damage {
    std::string message;
    /// The entries that it affects, by their names in the files. Empty if that cannot be told.
    std::vector<std::string> names;
    DamageKind kind = DamageKind::index;
    /// The labels of the files at fault. Empty if none can be told.
    std::vector<std::string> files = {};

    /// With the message and the files of `error`.
    [[nodiscard]] static Damage of(const Error& error, std::vector<std::string> entries = {},
                                   DamageKind of_kind = DamageKind::index);

    /// Its code is "damaged-index", "unfinished-save", "damaged-file" or "uncovered-tensor", after the kind.
    [[nodiscard]] Diagnostic diagnostic() const;
};

/// Entries or files that are not carried along, and why.
struct Omission {
    enum class Kind : std::uint8_t {
        lost,       ///< The user may have expected them in the target.
        asked,      ///< By an option, or by what the target is.
        redundant,  ///< The target has what they held, or they held nothing of the model or its training.
    };

    std::string reason;
    std::vector<std::string> names;
    Kind kind = Kind::lost;
};

/// Adds `name` to the omission with `reason`, which is created if need be.
void omit(std::vector<Omission>& omissions, std::string_view reason, std::string name,
          Omission::Kind kind = Omission::Kind::lost);

/// What a manifest or an archive records of a whole file.
struct FileChecksum {
    SharedSource file;
    std::string recorded_in;  ///< For messages: "integrity.json".
    std::string sha256;       ///< In lower-case hex. Empty if there is a `crc`.
    std::optional<std::uint32_t> crc = std::nullopt;
};

/// One axis of the mesh that saved a checkpoint.
struct SavedAxis {
    std::string name;
    int size = 1;
    /// A shard's place on this axis is `rank / stride % size`. 0 if ranks do not tell it.
    int stride = 0;
};

/// One of the checkpoints or files that a trainer saved at one time.
struct StepPart {
    enum class Kind : std::uint8_t {
        weights,
        other_model,  ///< Beside the one that stands for the step, as a critic is.
        copy,         ///< The weights once more, perhaps with the optimizer's state, as in ZeRO's files.
        optimizer,
        state,  ///< A scheduler, counters, generators, the position in the data.
    };

    Kind kind = Kind::weights;
    /// Within the step. A folder's ends with "/", and the step's own is empty.
    std::string path;
    /// The format to write it in, if its entries are the checkpoint's. Otherwise it can only be copied.
    std::string format = {};
    /// The first key of its entries' names, and whether the files lack that. Empty for the part that has all the
    /// others.
    std::string root = {};
    bool is_root_added = false;
    /// What to copy, by the paths within the step. Of a part with entries, the side files that lie in its folder.
    std::vector<SharedSource> files = {};
};

/// The index of a checkpoint. It is plain data and cheap to copy: elements stay in their files until a tile is read.
/// A transform is a function from one Checkpoint to another.
struct Checkpoint {
    std::string format;
    /// The folder that holds it, or its only file.
    std::string label;
    bool is_folder = false;
    /// False if writing in `format` would not give the same arrangement of files, as for one file a rank.
    bool is_format_default_target = true;

    /// The parallel layout that it was saved with, where the files record one.
    std::vector<SavedAxis> mesh;

    /// The trainer's description of the model, where the index has one, as Megatron's `args`. It is an item too, but
    /// here it outlasts any selection, since weights cannot be renamed or cut without it.
    Value settings;
    std::vector<Tensor> tensors;
    std::vector<Item> items;
    /// Free text about the whole, such as a safetensors header's `__metadata__`.
    std::map<std::string, std::string> metadata;

    /// The files that hold the index and the data.
    std::vector<SharedSource> files;
    /// Files that travel with it: config, tokenizer.
    std::vector<SharedSource> side_files;
    /// Whatever reads these files holds them to this, with core/analysis/file_checksums.h.
    std::vector<FileChecksum> checksums;
    /// Empty unless it is a step that its trainer saved in several parts.
    std::vector<StepPart> parts;

    std::vector<Damage> damage;
    /// What reading and transforming it has shown. A harm among them stops a conversion or a load.
    Diagnostics notices;
    std::vector<Omission> omissions;

    /// Null if there is none.
    [[nodiscard]] const Tensor* find_tensor(std::string_view name) const;

    /// Whether `path` is, or lies in, a part that training needs beside the weights.
    [[nodiscard]] bool is_in_other_part(std::string_view path) const;

    /// Throws the first damage, if there is any, with its code.
    void require_sound() const;
};

struct Totals {
    std::size_t tensors = 0;
    std::size_t shards = 0;
    std::int64_t elements = 0;
    std::int64_t bytes = 0;
    int ranks = 0;  ///< One more than the highest rank that holds a shard; 0 if ranks are unknown.
};

[[nodiscard]] Totals totals_of(const Checkpoint& checkpoint);

/// "tp=2,pp=4", without the axes of size 1 unless all are. Empty if there is no mesh.
[[nodiscard]] std::string layout_text(std::span<const SavedAxis> mesh);

/// The place of `rank` on each axis where that is known.
[[nodiscard]] std::vector<std::pair<std::string, int>> coordinates_of(int rank, std::span<const SavedAxis> mesh);

/// "dcp · 21 tensors in 84 shards · 4 ranks · 1.10 B elements · 2.20 GB"
[[nodiscard]] std::string summary_of(const Checkpoint& checkpoint);

}  // namespace shardwright
