#pragma once

#include <set>

#include "converters/trainers/sight.h"
#include "converters/trainers/trainers.h"
#include "core/base/error.h"
#include "core/checkpoint/format.h"

/// Finding the checkpoints and state files in a step's tree of folders.
namespace shardwright::runs {

/// One of them, with its index read.
struct Part {
    /// Within the step. A folder's ends with "/", and the step's own is empty.
    std::string path;
    StepPart::Kind kind = StepPart::Kind::weights;
    /// One, unless it is a folder of state files. None if it does not open, or is in no known format.
    std::vector<Checkpoint> checkpoints = {};
    /// Why it does not open, or one of its files does not.
    std::optional<Error> failure = std::nullopt;

    /// What is missing or short in it, the failure included unless that is a limit of ours.
    [[nodiscard]] std::vector<Damage> damage() const;
};

[[nodiscard]] bool is_detected(const Location& location, std::span<const Format> formats);

/// As `open_checkpoint`. It also assigns the roles, and heeds an integrity.json in the folder whatever the format is.
[[nodiscard]] Checkpoint open_whole(const Location& location, std::span<const Format> formats);

/// Whether `name` is that of a file of tensors that may stand alone, unlike the files of a DCP.
[[nodiscard]] bool is_file_of_weights(const std::string& name);

/// Whether `path` names weights that were exported beside those that the trainer loads.
[[nodiscard]] bool is_export(const std::string& path);

/// Whether `name` is that of a folder that holds a step's config or tokenizer.
[[nodiscard]] bool is_assets_name(const std::string& name);

/// What `checkpoint` leaves behind of `folder`, which is its own, that may be another checkpoint.
[[nodiscard]] std::vector<std::string> left_in(const Folder& folder, const Checkpoint& checkpoint);

/// The folders and the files of weights there that it takes for by-products, other editions or side files.
[[nodiscard]] std::vector<std::string> passed_in(const Folder& folder, const Checkpoint& checkpoint);

/// The torch.save file at `path` in `step`, read alone. It has no checkpoint if it is something else.
[[nodiscard]] Part open_state_file(const Folder& step, const std::string& path);

/// How far a PartFinder goes.
enum class Search : std::uint8_t {
    quick,     ///< For every opening. It puts off what is large, or unlikely to be a part.
    thorough,  ///< For a check, which takes that up.
};

class PartFinder {
public:
    PartFinder(Folder step, const Trainer& trainer, std::span<const Format> formats, Search search = Search::quick);

    /// The weights that lie in `folder` itself. Nothing if it has none, or several of which none stands out.
    [[nodiscard]] std::optional<Checkpoint> weights_at_top(const Folder& folder) const;

    /// Opens every part at or below `path`. Throws if that holds runs, or more checkpoints than any step has.
    void add(const std::string& path);

    /// Puts the folder at `path` off, if it may hold a checkpoint.
    void put_off(const std::string& path);

    [[nodiscard]] std::vector<Part> take_parts() { return std::move(parts_); }
    /// The paths of what may be or hold checkpoints, and was not opened.
    [[nodiscard]] const std::vector<std::string>& unopened() const { return unopened_; }
    [[nodiscard]] const std::vector<std::string>& circles() const { return lookout_.circles(); }

private:
    void add_file(const std::string& path);
    void add_folder(const std::string& path);
    void open_folder(const std::string& path);
    void gather_state(const std::string& path, Part& part);
    void keep(Part part);
    [[nodiscard]] bool is_state(const std::string& path) const;

    Folder step_;
    const Trainer& trainer_;
    std::span<const Format> formats_;
    Search search_;
    Lookout lookout_;
    std::vector<Part> parts_;
    std::vector<std::string> unopened_;
    /// The labels of the files that a part has already.
    std::set<std::string> taken_;
    int folders_opened_ = 0;
};

}  // namespace shardwright::runs
