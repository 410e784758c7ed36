#include "converters/api/scanner.h"

#include <algorithm>

#include "converters/api/inspection.h"
#include "converters/api/options.h"
#include "core/base/error.h"
#include "core/base/pace.h"

namespace shardwright::api {
namespace {

/// A read has failed, so a good verdict no longer holds. The next scan that reads all replaces this one.
void doubt_verdict(const Checkpoint& checkpoint, const Identity& identity, const std::string& why) {
    const std::optional<Verdict> known = known_verdict(checkpoint.label);
    if (!known || known->status == CheckStatus::fail) return;
    keep_verdict(checkpoint, identity, {Verdict::By::scan, CheckStatus::fail, "unreadable", why});
}

/// Or the next scan would answer for those tensors from the cache.
void forget_unreadable(const FigureCache& cache, const ModelMap& map, const Readings& readings) {
    Readings kept = cache.find(map);
    bool has_forgotten = false;
    for (std::size_t i = 0; i < kept.tensors.size(); ++i) {
        if (!kept.tensors[i] || !readings.tensors[i] || readings.tensors[i]->unreadable.empty()) continue;
        kept.tensors[i] = nullptr;
        has_forgotten = true;
    }
    if (has_forgotten) cache.keep(map, kept, true);
}

}  // namespace

bool takes_all_weights(InputRequest how) {
    how.step.reset();
    how.selection.weights_only = false;
    return arguments_of(options_of(how)).empty();
}

Scanner::Scanner(const Checkpoint& checkpoint, Identity identity, const InputRequest& how)
    : checkpoint_(checkpoint),
      map_(std::make_shared<const ModelMap>(ModelMap::of(checkpoint.tensors))),
      cache_(checkpoint.label, std::move(identity), how),
      is_whole_(takes_all_weights(how) && !how.selection.weights_only) {
    readings_.tensors.resize(checkpoint.tensors.size());
}

void Scanner::recall() {
    Readings kept = cache_.find(*map_);
    // Nothing tells whether a warning concerns what is selected.
    if (is_whole_ || kept.warnings.empty()) readings_ = std::move(kept);
}

bool Scanner::knows(std::size_t tensor) const {
    return readings_.tensors[tensor] && readings_.tensors[tensor]->unreadable.empty();
}

SharedFigures Scanner::figures() const {
    CheckpointFigures figures = CheckpointFigures::of(checkpoint_.tensors, map_, readings_.tensors);
    figures.time = readings_.time;
    figures.warnings = readings_.warnings;
    return std::make_shared<const CheckpointFigures>(std::move(figures));
}

SharedFigures Scanner::read(const Pass& pass, const EngineOptions& engine, Progress& progress) {
    std::vector<FiguresJob> jobs;
    jobs.reserve(pass.tensors.size());
    for (const std::size_t tensor : pass.tensors) {
        jobs.push_back({&checkpoint_.tensors[tensor], &map_->tensors[tensor],
                        pass.earlier.empty() ? nullptr : pass.earlier[jobs.size()]});
    }
    Inspection inspection(engine, progress);
    inspection.note_damage(checkpoint_);
    const auto take_warnings = [&] {
        std::erase_if(readings_.warnings, [&](const std::string& text) { return inspection.has_warned(text); });
        readings_.warnings.insert(readings_.warnings.begin(), inspection.warnings().begin(),
                                  inspection.warnings().end());
    };

    Pace pace;
    try {
        measure_figures(inspection.engine(), jobs, pass.options, [&](std::size_t job, Measured result) {
            if (pass.on_measured) pass.on_measured(pass.tensors[job], result);
            readings_.tensors[pass.tensors[job]] = std::make_shared<const TensorFigures>(std::move(result.figures));
            readings_.time = std::chrono::system_clock::now();
            if (pass.on_partial) pace.offer([&] { pass.on_partial(figures()); });
        });
        for (const std::size_t tensor : pass.tensors) {
            inspection.note_unreadable(checkpoint_.tensors[tensor].name, readings_.tensors[tensor]->unreadable);
        }
        if (!jobs.empty()) inspection.note_wrong_checksums(checkpoint_);
    } catch (const Error& error) {
        take_warnings();
        if (error.kind() == ErrorKind::io) doubt_verdict(checkpoint_, cache_.identity(), error.what());
        // Files' checksums are verified last, and no later pass would do so for what it finds in the cache.
        if (error.kind() == ErrorKind::cancelled && checkpoint_.checksums.empty()) std::ignore = keep(false);
        throw;
    }
    take_warnings();
    SharedFigures result = figures();
    const bool is_kept = jobs.empty() || keep(is_whole_ && jobs.size() == checkpoint_.tensors.size());
    if (const std::optional<Verdict> verdict = verdict_of(*result); verdict && is_kept && is_whole_) {
        keep_verdict(checkpoint_, cache_.identity(), *verdict);
    }
    return result;
}

bool Scanner::keep(bool replaces) const {
    // Where the index shows no damage, a failed read may be the storage's passing trouble.
    const auto has_failed = [](const auto& tensor) { return tensor && !tensor->unreadable.empty(); };
    const auto failed = std::ranges::find_if(readings_.tensors, has_failed);
    if (checkpoint_.damage.empty() && failed != readings_.tensors.end()) {
        forget_unreadable(cache_, *map_, readings_);
        doubt_verdict(checkpoint_, cache_.identity(), (*failed)->unreadable);
        return false;
    }
    cache_.keep(*map_, readings_, replaces);
    return true;
}

}  // namespace shardwright::api
