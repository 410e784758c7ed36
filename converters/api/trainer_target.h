#pragma once

#include "converters/model/model.h"
#include "core/write/planned_write.h"

namespace shardwright::api {

/// `--to trainer`: a step of transformers' Trainer or of accelerate, for a job on other ranks. A layout with nothing
/// but `dp` stands for DDP and any other for FSDP, unless the step is DeepSpeed's.
class TrainerTarget {
public:
    [[nodiscard]] static bool takes(const Checkpoint& source);

    /// If `options.like` is such a step too, sets the layout that gives its form and ranks. Throws if none does.
    static void take_layout_of_like(const Checkpoint& source, ConversionOptions& options);

    /// Throws unless `source` has the files of one of the two. A step with ZeRO's files is opened anew as those.
    TrainerTarget(Checkpoint& source, ConversionOptions& options);

    /// That of the target's weights.
    [[nodiscard]] const Format& format() const { return *format_; }

    /// If not, the step keeps its tree.
    [[nodiscard]] bool changes_form() const { return saved_ != wanted_; }

    /// Gives the weights and the optimizer the keys and the parts of the other form. Returns what writes them.
    [[nodiscard]] const Format& rebuild(Model& result) const;

    /// Keeps the side files that the new ranks read, and says what the job has to keep.
    void fit_to_ranks(Checkpoint& result) const;

private:
    enum class Form : std::uint8_t {
        plain,      ///< A model file, and an optimizer with numbers for keys.
        sharded,    ///< FSDP's two DCPs.
        gathered,   ///< FSDP's two torch.save files.
        zero,       ///< DeepSpeed's folder.
        container,  ///< What we have made of any of them.
    };

    [[nodiscard]] static Form form_of(const Checkpoint& source);
    [[nodiscard]] Form form_for(const Checkpoint& source, const std::optional<Layout>& layout) const;
    [[nodiscard]] std::string generators_name(int rank, int ranks) const;
    void tell_of_batch(Checkpoint& result) const;
    void fit_generators(Checkpoint& result) const;
    void fit_scheduler(Checkpoint& result) const;

    bool has_layout_;
    bool is_accelerates_ = false;
    int saved_ranks_ = 1;  ///< Those that have generators.
    int run_ranks_ = 1;    ///< The same, unless the shards tell of more.
    int ranks_ = 1;
    Form saved_ = Form::plain;
    Form wanted_ = Form::plain;
    const Format* format_ = nullptr;
};

}  // namespace shardwright::api
