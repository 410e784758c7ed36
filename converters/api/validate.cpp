#include "converters/api/validate.h"

#include <algorithm>
#include <chrono>

#include "converters/api/buckets.h"
#include "converters/api/further_configs.h"
#include "converters/api/inspection.h"
#include "converters/api/options.h"
#include "converters/api/scanner.h"
#include "converters/api/validate_findings.h"
#include "converters/checks/config_check.h"
#include "converters/checks/format_facts.h"
#include "converters/checks/model_facts.h"
#include "converters/checks/quantization.h"
#include "converters/formats/deepspeed/deepspeed.h"
#include "converters/formats/megatron/buckets.h"
#include "converters/formats/megatron/integrity_check.h"
#include "converters/formats/replicas.h"
#include "converters/shardwright.h"
#include "converters/trainers/condition.h"
#include "converters/trainers/naming.h"
#include "converters/transforms/translate/vocabulary.h"
#include "core/analysis/checks/byte_checks.h"
#include "core/analysis/checks/file_finder.h"
#include "core/analysis/checks/index_checks.h"
#include "core/base/text.h"
#include "core/checkpoint/missing_files.h"
#include "core/engine/device.h"

namespace shardwright::api {
namespace {

using Clock = std::chrono::steady_clock;

double seconds_since(Clock::time_point start) {
    return std::chrono::duration<double>(Clock::now() - start).count();
}

void require_sense(const ValidateRequest& request, const Launcher* launcher) {
    const bool is_synthetic = !request.round_trips.synthetic.empty();
    if (request.input.path.empty() && !is_synthetic && request.round_trips.suite.empty()) {
        throw Error(ErrorKind::usage, "name a checkpoint to validate, or try the cluster with --synthetic SIZE");
    }
    if (is_synthetic && !request.input.path.empty()) {
        throw Error(ErrorKind::usage, "--synthetic makes a state of its own, so it takes no PATH");
    }
    if (request.input.path.empty() && !request.against.empty()) {
        throw Error(ErrorKind::usage, "--against needs a checkpoint to hold against it");
    }
    if (request.quick && !request.against.empty()) {
        throw Error(ErrorKind::usage,
                    refusal("nothing-compared",
                            "--quick reads no tensor, so --against would compare no number. Leave one of them out."));
    }
    if (request.round_trips.is_wanted()) {
        required(launcher).check_round_trips(request.round_trips);
    } else if (!shell_words_of(request.round_trips).empty()) {
        throw Error(ErrorKind::usage, "no ranks are started, so{} would have no effect. Add --save-as and --load-as.",
                    shell_words_of(request.round_trips));
    }
}

/// The padding of a vocabulary depends on the layout, so --vocab-size takes it off both sides of --against.
Model without_padding(Model model, const ValidateRequest& request) {
    const std::optional<std::int64_t>& size = request.input.vocab_size;
    if (size && !request.against.empty()) recipes::trim_vocabulary(model, *size);
    return model;
}

std::optional<checks::Reference> reference_for(const ValidateRequest& request, bool maps_buckets) {
    const std::filesystem::path& path = request.against;
    if (path.empty()) return std::nullopt;
    return in_context("--against", [&] {
        const bool is_listing = is_regular_file(path) && !runs::is_detected(Location::of(path), formats());
        if (is_listing) return checks::Reference::of_listing(*open_file(path));
        Checkpoint other = open_checkpoint(path);
        if (maps_buckets) map_buckets_for(other, request.input);
        return checks::Reference(without_padding(described(std::move(other), request.input), request).checkpoint);
    });
}

/// Buckets are checked as they are stored, which covers every byte, unless a pattern or the reference needs them by
/// parameter.
void settle_buckets(Checkpoint& whole, std::optional<checks::Reference>& reference, const ValidateRequest& request) {
    const Selection& selection = request.input.selection;
    if (!megatron::has_buckets(whole) || (!reference && selection.include.empty() && selection.exclude.empty())) return;
    Checkpoint mapped = whole;
    map_buckets_for(mapped, request.input);
    const auto is_wanted = [&](const Tensor& tensor) {
        checks::ShardScanJob job{&tensor};
        if (reference) reference->prepare(job);
        return role_of(tensor) == Role::optimizer && (!reference || job.twin != nullptr || job.wants_hash);
    };
    if (!megatron::has_buckets(mapped) && std::ranges::any_of(mapped.tensors, is_wanted)) {
        whole = std::move(mapped);
    } else {
        reference = reference_for(request, false);
    }
}

/// Patterns are for the names in the files. Where those change, --include cannot be held against the reference's.
void excuse_unselected(checks::Reference& reference, const Model& whole, InputRequest input) {
    const bool keeps_names =
        input.renaming.rules.empty() && input.renaming.strip_prefixes.empty() && !input.translation().changes_names();
    if (!keeps_names) input.selection.include.clear();
    reference.excuse_unselected(input.selection);
    if (keeps_names) return;
    input.selection = {};
    input.adapters.clear();
    try {
        reference.excuse_those_in(model_of(whole, input).checkpoint);
    } catch (const Error&) {
        return;  // Only the selection can be translated, so all else that the reference has is missed.
    }
}

class Validation {
public:
    Validation(const ValidateRequest& request, Progress& progress, const CheckListener& on_check)
        : request_(request), progress_(progress), on_check_(on_check) {}

    ValidateReport run(const Launcher* launcher, const RankListener& on_event) && {
        const Clock::time_point start = Clock::now();
        report_.device = request_.engine.device->name();
        if (request_.input.path.empty()) {
            const std::string& size = request_.round_trips.synthetic;
            report_.subject = size.empty() ? "The suite's synthetic state" : "A synthetic state of " + size;
        } else {
            try {
                check_checkpoint(launcher);
            } catch (const Error& error) {
                if (error.kind() == ErrorKind::io && request_.against.empty()) overturn_verdict(error.what());
                throw;
            }
        }
        if (request_.round_trips.is_wanted()) run_ranks(*launcher, on_event);
        report_.is_ok = std::ranges::count(report_.checks, CheckStatus::fail, &Check::status) == 0;
        report_.seconds = seconds_since(start);
        return std::move(report_);
    }

private:
    void add(Check check) {
        if (check.seconds == 0) check.seconds = seconds_since(last_check_);
        if (request_.strict && check.status == CheckStatus::warn) check.status = CheckStatus::fail;
        by_file_.gather(check);
        report_.checks.push_back(std::move(check));
        if (on_check_) on_check_(report_.checks.back());
        last_check_ = Clock::now();
    }

    void note_harm(std::string_view code) {
        if (std::ranges::count(report_.harms, code) == 0) report_.harms.emplace_back(code);
    }

    void check_checkpoint(const Launcher* launcher) {
        progress_.begin("Opening");
        report_.subject = request_.input.path.string();
        std::optional<checks::Reference> reference = reference_for(request_, true);
        std::optional<runs::OpenedStep> step = open();
        if (!step) return;
        const Checkpoint* whole = &step->checkpoint;
        identity_ = identity_of(*whole);
        label_ = whole->label;
        settle_buckets(step->checkpoint, reference, request_);
        const Checkpoint stored = select(*whole, request_.input.selection);
        const Model opened = Model::of(*whole, Families::with(request_.input.families));
        const Model model = without_padding(transformed(opened, stored), request_);
        const Checkpoint& checkpoint = model.checkpoint;
        if (reference) excuse_unselected(*reference, opened, request_.input);
        report_.subject = whole->label;
        report_.summary = summary_of(checkpoint);
        report_.is_of_index_alone = request_.quick;
        const Diagnostics harms = harms_of_source(stored.notices, whole->notices, request_.input.allow);
        std::ranges::copy_if(checkpoint.notices, std::back_inserter(report_.notices),
                             [&](const Diagnostic& notice) { return find_code(harms, notice.code) == nullptr; });

        for (const Diagnostic& found : harms) note_harm(found.code.name());

        add(checks::check_entries(stored));
        add(checks::check_finished(with_tracker_faults(stored), checks::sign_of_finish(stored)));
        check_files_and_coverage(stored);
        add(checks::check_harms(stored, harms));
        add(check_own_config(opened));
        if (std::optional<Check> check = checks::check_quantization(opened)) add(std::move(*check));
        add(checks::check_empty_weights(stored));
        add(checks::check_numbering(*whole));
        // Before the bytes, which may take hours.
        if (request_.round_trips.is_wanted() && launcher->check_fit != nullptr && !is_damaged()) {
            launcher->check_fit(request_.input, request_.round_trips);
        }
        check_bytes(model, stored, reference ? &*reference : nullptr);
        if (megatron::has_buckets(stored)) {
            const Engine engine(request_.engine, progress_);
            add(megatron::check_masters(*whole, request_.quick ? nullptr : &engine));
        }
        check_other_parts(*step, opened);
        for (const Check& check : report_.checks) {
            const bool is_of_bytes = check.name == "readable" || check.name == "checksums";
            if (is_of_bytes && check.status == CheckStatus::fail) overturn_verdict(check.message);
        }
        leave_verdict(*whole, identity_);
    }

    /// Bytes that cannot be read end a good verdict on the whole, whatever part of it was asked for.
    void overturn_verdict(const std::string& why) const {
        if (label_.empty() || !request_.input.adapters.empty()) return;
        const std::optional<Verdict> known = known_verdict(label_);
        if (!known || known->status == CheckStatus::fail) return;
        Checkpoint named;
        named.label = label_;
        keep_verdict(named, identity_, {Verdict::By::validate, CheckStatus::fail, "failed", why});
    }

    /// For the window's list of steps. No check answers from it.
    void leave_verdict(const Checkpoint& whole, Identity identity) const {
        if (!takes_all_weights(request_.input) || !request_.against.empty() || request_.strict) return;
        // Those are the run's, and are mended without touching this step.
        if (!with_tracker_faults({}).damage.empty()) return;
        const auto failed = std::ranges::find(report_.checks, CheckStatus::fail, &Check::status);
        if (failed != report_.checks.end()) {
            keep_verdict(whole, std::move(identity),
                         {Verdict::By::validate, CheckStatus::fail, "failed", failed->message});
        } else if (!request_.quick && !request_.input.selection.weights_only) {
            keep_verdict(whole, std::move(identity),
                         {Verdict::By::validate, CheckStatus::pass, "passed", "No check failed"});
        }
    }

    void check_files_and_coverage(const Checkpoint& stored) {
        const std::string doubt(checks::why_loss_is_unseen(stored));
        Check files = checks::check_files(stored);
        Check coverage = checks::check_coverage(stored);
        if (const std::string missing = describe_missing_files(stored);
            files.status == CheckStatus::fail && !missing.empty()) {
            files.message = missing.substr(0, missing.size() - 1);
        }
        // Where no index says what each file holds, losing one leaves a hole in every tensor.
        const auto hides_entries = [](const Damage& damage) {
            return damage.kind == DamageKind::file && (damage.names.empty() || damage.names.front().ends_with('*'));
        };
        if (coverage.status == CheckStatus::fail && std::ranges::any_of(stored.damage, hides_entries)) {
            coverage = skipped("coverage", "What the damaged files held is missing");
        }
        for (const Check& check : {files, coverage}) {
            add(check.status == CheckStatus::pass && !doubt.empty() ? skipped(check.name, doubt) : check);
        }
    }

    /// A run that is named as a whole stands for its latest finished step, even if its tracker names a broken one.
    [[nodiscard]] Checkpoint with_tracker_faults(Checkpoint checkpoint) const {
        if (run_ && !request_.input.step) {
            std::ranges::move(checks::tracker_faults(*run_), std::back_inserter(checkpoint.damage));
        }
        return checkpoint;
    }

    std::optional<runs::OpenedStep> open() {
        try {
            const runs::Resolved resolved = runs::resolve(request_.input.path, request_.input.step, formats());
            run_ = resolved.run;
            label_ = resolved.step.label();
            const SharedSource place = memory_source("", "", label_);
            identity_ = Identity::of({&place, 1});
            return open_step(resolved);
        } catch (const Error& error) {
            if (error.kind() != ErrorKind::damaged) throw;
            report_unopened(error);
            return std::nullopt;
        }
    }

    /// A recipe or an adapter may not fit what is left of a damaged checkpoint, and the damage is what matters then.
    [[nodiscard]] Model transformed(const Model& whole, const Checkpoint& stored) const {
        try {
            return model_of(whole, request_.input);
        } catch (const Error& error) {
            if (whole.checkpoint.damage.empty()) throw;
            Model untransformed = whole.with(stored);
            untransformed.checkpoint.notices.push_back(
                warning("checked-as-stored", "It is checked as it is stored: {}", error.what()));
            return untransformed;
        }
    }

    void report_unopened(const Error& cause) {
        const std::filesystem::path path = runs::local_path(request_.input.path);
        Checkpoint unopened;
        unopened.label = path.string();
        if (is_regular_file(path)) unopened.files = {memory_source("", path.filename().string(), path.string())};
        std::vector<Finding> findings = checks::FileFinder(unopened).findings_of(Damage::of(cause));

        report_.summary = "It cannot be opened";
        add({"index", CheckStatus::fail, "It cannot be read", std::move(findings)});

        const char* reason = "There is no index to go by";
        const runs::Folder folder = runs::folder_at(path);
        const std::string sign = folder ? runs::missing_index(folder / runs::weights_in(folder)) : "";
        add(sign.empty() ? skipped("finished", reason)
                         : Check{"finished", CheckStatus::fail, "The save, or a copy of it, did not finish", {{sign}}});
        for (const char* name : {"files", "coverage", "harms", "config", "empty-weights", "numbering"}) {
            add(skipped(name, reason));
        }
        skip_byte_checks(reason);
        if (!request_.against.empty()) add(skipped("against", reason));
        for (const char* name : {"integrity", "companions"}) add(skipped(name, reason));
    }

    void skip_byte_checks(const char* reason) {
        for (const std::string_view name : checks::byte_check_names()) add(skipped(std::string(name), reason));
    }

    void check_bytes(const Model& model, const Checkpoint& stored, const checks::Reference* reference) {
        if (request_.quick) {
            skip_byte_checks("--quick reads no tensor");
        } else {
            const checks::ByteCheckOptions options{stored, differing_copies_in(stored),
                                                   checks::why_no_checksums(stored), reference,
                                                   checks::model_facts_of(model)};
            for (Check& check : checks::check_bytes(model.checkpoint, options, request_.engine, progress_)) {
                const bool is_accepted =
                    check.name == "replicas" && std::ranges::count(request_.input.allow, "replicas-differ") > 0;
                if (is_accepted && check.status == CheckStatus::fail) check.status = CheckStatus::warn;
                if (check.name == "replicas" && check.status == CheckStatus::fail && !request_.strict) {
                    note_harm("replicas-differ");
                }
                add(std::move(check));
            }
        }
        const Engine engine(request_.engine, progress_);
        Checkpoint audited = stored;
        if (!request_.quick && takes_all_weights(request_.input)) deepspeed::add_unlisted_checksums(audited);
        add(checks::check_integrity(audited, request_.quick ? nullptr : &engine));
    }

    void check_other_parts(const runs::OpenedStep& step, const Model& model) {
        if (request_.input.selection.weights_only) return add(skipped("companions", "Only the weights are checked"));
        const Engine engine(request_.engine, progress_);
        const runs::Reading reading{request_.quick ? nullptr : &engine, std::nullopt, checks::facts_by(model.families)};
        for (Check& check : runs::check_other_parts(step, formats(), reading)) add(std::move(check));
        if (std::optional<Check> check = check_further_configs(step, model.families)) add(std::move(*check));
    }

    /// Ranks could only fail to load a checkpoint with such a fault, whereas a NaN travels like any number.
    [[nodiscard]] bool is_damaged() const {
        return std::ranges::any_of(report_.checks, [](const Check& check) {
            const auto is_this = [&](const char* name) { return check.name == name; };
            return check.status == CheckStatus::fail &&
                   std::ranges::any_of(
                       std::array{"index", "finished", "files", "coverage", "harms", "readable", "checksums"}, is_this);
        });
    }

    void run_ranks(const Launcher& launcher, const RankListener& on_event) {
        if (is_damaged()) {
            add(skipped("round-trip", "No rank was started, since the checkpoint is damaged"));
            return;
        }
        RoundTripReport trips = launcher.run_round_trips(
            request_.input, request_.round_trips, request_.engine, progress_,
            [this](const Check& check) { add(check); }, on_event);
        if (trips.ranks == 0) return;
        report_.ranks = trips.ranks;
        report_.device = trips.device.empty() ? "unknown" : trips.device;
        report_.transport = trips.transport.empty() ? "unknown" : trips.transport;
        report_.phases = std::move(trips.phases);
    }

    const ValidateRequest& request_;
    Progress& progress_;
    const CheckListener& on_check_;
    ValidateReport report_;
    FindingsByFile by_file_;
    /// Of the whole checkpoint. Until it is open, they are those of its folder or file.
    std::string label_;
    Identity identity_;
    /// Set if a run was named.
    std::optional<runs::Run> run_;
    Clock::time_point last_check_ = Clock::now();
};

}  // namespace

ValidateReport validate(const ValidateRequest& request, Progress& progress, const Launcher* launcher,
                        const CheckListener& on_check, const RankListener& on_event) {
    require_sense(request, launcher);
    return Validation(request, progress, on_check).run(launcher, on_event);
}

}  // namespace shardwright::api
