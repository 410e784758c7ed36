#include "converters/api/scan.h"

#include <algorithm>
#include <unordered_set>

#include "converters/api/scanner.h"
#include "converters/checks/model_facts.h"
#include "core/base/units.h"

namespace shardwright::api {
namespace {

std::string word_for(const Anomaly& anomaly, const CheckpointFigures& figures) {
    switch (anomaly.kind) {
        case Anomaly::Kind::non_finite: return figures.cells[anomaly.cell].nans > 0 ? "NaN" : "infinite";
        case Anomaly::Kind::unreadable: return "damaged";
        case Anomaly::Kind::blank: return "blank";
        case Anomaly::Kind::outlier: return "outlier";
        case Anomaly::Kind::odd_shard: break;
    }
    return "odd shard";
}

}  // namespace

Identity identity_of(const Checkpoint& checkpoint) {
    std::vector<SharedSource> files;
    std::unordered_set<const ByteSource*> known;
    const auto add = [&](const SharedSource& file) {
        if (file && known.insert(file.get()).second) files.push_back(file);
    };
    std::ranges::for_each(checkpoint.files, add);
    std::ranges::for_each(checkpoint.side_files, add);
    std::ranges::for_each(checkpoint.checksums, add, &FileChecksum::file);
    for (const StepPart& part : checkpoint.parts) std::ranges::for_each(part.files, add);
    for (const Tensor& tensor : checkpoint.tensors) {
        std::ranges::for_each(tensor.source->shards(), add, &Shard::file);
        std::ranges::for_each(tensor.source->replicas(), add, &Shard::file);
    }
    return Identity::of(files);
}

SharedFigures known_figures(const Checkpoint& checkpoint, const InputRequest& how) {
    Scanner scanner(checkpoint, identity_of(checkpoint), how);
    scanner.recall();
    return scanner.figures();
}

SharedFigures run_scan(const Checkpoint& checkpoint, const InputRequest& how, const ScanOptions& options,
                       Progress& progress) {
    Scanner scanner(checkpoint, identity_of(checkpoint), how);
    if (!options.afresh) scanner.recall();
    Scanner::Pass pass{.on_partial = options.on_partial};
    for (std::size_t tensor = 0; tensor < checkpoint.tensors.size(); ++tensor) {
        const bool is_wanted = !options.weights_only || scanner.map().tensors[tensor].role == Role::model;
        if (is_wanted && !scanner.knows(tensor)) pass.tensors.push_back(tensor);
    }
    // The weights are what the user is waiting to see.
    std::ranges::stable_sort(pass.tensors, {}, [&](std::size_t tensor) { return scanner.map().tensors[tensor].role; });
    if (!pass.tensors.empty()) pass.options.facts = checks::model_facts_of(described(checkpoint, how));
    return scanner.read(pass, options.engine, progress);
}

std::optional<Verdict> verdict_of(const CheckpointFigures& figures) {
    if (!figures.time) return std::nullopt;
    Verdict verdict{.time = *figures.time};
    const Anomaly* worst = figures.anomalies.empty() ? nullptr : &figures.anomalies.front();
    const bool has_failed = worst != nullptr && worst->status == CheckStatus::fail;
    if (!figures.warnings.empty() && !(has_failed && worst->kind == Anomaly::Kind::non_finite)) {
        return Verdict{Verdict::By::scan, CheckStatus::fail, "damaged", figures.warnings.front(), verdict.time};
    }
    if (figures.unread_weight_bytes > 0 && !has_failed) return std::nullopt;
    if (worst == nullptr) {
        verdict.word = "sound";
        verdict.text = figures.is_complete() ? "Nothing stands out in its numbers"
                                             : "Nothing stands out in its weights; the rest was not read";
        return verdict;
    }
    verdict.status = worst->status;
    verdict.word = word_for(*worst, figures);
    verdict.text = worst->title;
    if (figures.anomalies.size() > 1) verdict.text += ", and " + counted(figures.anomalies.size() - 1, "more finding");
    return verdict;
}

}  // namespace shardwright::api
