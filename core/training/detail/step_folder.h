#pragma once

#include "core/training/detail/context.h"
#include "core/training/retention.h"

namespace shardwright::training::detail {

inline constexpr const char* metrics_item = "metrics";

/// A manager's root on disk. Nothing here is collective.
class StepFolder {
public:
    StepFolder(const Backend& backend, std::filesystem::path root, std::string format, Retention keep)
        : backend_(backend), root_(std::move(root)), format_(std::move(format)), keep_(std::move(keep)) {}

    [[nodiscard]] const std::filesystem::path& root() const { return root_; }
    [[nodiscard]] std::filesystem::path path_for(std::int64_t step) const;

    /// Of the finished steps, ascending.
    [[nodiscard]] std::vector<std::int64_t> numbers() const;
    /// The step `wanted`, which must be there, or else the latest, if there is one.
    [[nodiscard]] std::optional<SavedStep> choose(std::optional<std::int64_t> wanted) const;
    /// Whether a killed job left `step` as a checkpoint that is marked as unfinished.
    [[nodiscard]] bool is_leftover(std::int64_t step) const;

    /// Once `committed` is safe: deletes the earlier steps that are not kept, and what killed jobs left of such.
    /// A step that holds something else too stays, and the first call that finds it ends with an Error. One thread at a
    /// time may call it.
    void tidy_before(std::int64_t committed);

private:
    [[nodiscard]] std::optional<double> metric_of(std::int64_t step);
    /// The first time that a step holds more, this adds why to `reasons`.
    [[nodiscard]] bool holds_only_a_step(std::int64_t step, std::vector<std::string>& reasons);
    void remove_leftovers_before(std::int64_t committed, std::vector<std::string>& reasons);

    const Backend& backend_;
    std::filesystem::path root_;
    std::string format_;
    Retention keep_;
    std::map<std::int64_t, std::optional<double>> metrics_;
    std::set<std::int64_t> spared_;
};

}  // namespace shardwright::training::detail
