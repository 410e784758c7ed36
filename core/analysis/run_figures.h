#pragma once

#include <unordered_map>

#include "core/analysis/figures.h"

/// A run's weights over its steps: the little of each step's figures that is needed to follow them.
namespace shardwright {

/// One cell, through all steps.
struct RunRow {
    std::string name;   ///< As `ModelMap::name_of`, which tells it in every step.
    std::string title;  ///< As `ModelMap::title_of`.
    std::string tensor;
    std::optional<std::int64_t> layer = std::nullopt;
    std::optional<std::int64_t> expert = std::nullopt;
    std::size_t module = 0;  ///< Its peers have the same.
    /// If not, it has a row only because it has a flaw in some step.
    bool is_weight = true;
    bool is_matrix = true;
};

/// The ranks that hold a cell. They are `unknown_rank` where the files do not tell.
struct Holders {
    int first = unknown_rank;
    int last = unknown_rank;
    /// The one that holds all of it, or whose numbers are far larger than another's.
    int largest = unknown_rank;
    bool operator==(const Holders&) const = default;
};

/// What is known of a step that has been read.
struct StepFigures {
    /// By row. It may end early, and is NaN for a row that the step lacks.
    std::vector<float> rms = {};
    /// Likewise. Steps share it while it stays the same.
    std::shared_ptr<const std::vector<Holders>> holders = {};
    /// By row: the NaNs and the blanks that `validate` would fail. Their `cell` is void, and a shard has only its rank
    /// and its file's name.
    std::unordered_map<std::size_t, Anomaly> flaws = {};
    /// Why it cannot be read whole. Empty if it can.
    std::string damage = {};

    [[nodiscard]] float rms_of(std::size_t row) const {
        return row < rms.size() ? rms[row] : std::numeric_limits<float>::quiet_NaN();
    }
    [[nodiscard]] Holders holders_of(std::size_t row) const {
        return holders && row < holders->size() ? (*holders)[row] : Holders();
    }
    /// Null if it has none.
    [[nodiscard]] const Anomaly* flaw_of(std::size_t row) const;
};

/// The rows of the steps that have been read. They only grow, so a step's figures stay valid.
class RunRows {
public:
    /// Adds the rows that are new.
    [[nodiscard]] std::shared_ptr<const StepFigures> take(const CheckpointFigures& figures);

    /// It does not change when more are added.
    [[nodiscard]] const std::shared_ptr<const std::vector<RunRow>>& rows() const { return rows_; }

private:
    std::size_t row_of(const ModelMap& map, std::size_t cell, bool is_weight, std::vector<RunRow>& added);

    std::shared_ptr<const std::vector<RunRow>> rows_ = std::make_shared<const std::vector<RunRow>>();
    std::unordered_map<std::string, std::size_t> by_name_;
    std::unordered_map<std::string, std::size_t> modules_;
    std::shared_ptr<const std::vector<Holders>> holders_;
};

struct RunStep {
    std::optional<std::int64_t> number = std::nullopt;
    std::shared_ptr<const StepFigures> figures = {};  ///< Null if it has not been read.
};

}  // namespace shardwright
