#include "converters/trainers/resume.h"

#include <algorithm>
#include <map>

#include "converters/trainers/artifacts.h"
#include "converters/trainers/choice.h"
#include "converters/trainers/hosts.h"
#include "converters/trainers/naming.h"
#include "converters/trainers/paths.h"
#include "converters/trainers/strays.h"
#include "core/base/text.h"

namespace shardwright::runs {
namespace {

namespace fs = std::filesystem;

/// The step that `path` is the weights/ of; for any other path, that path.
fs::path step_around(const fs::path& path) {
    fs::path own = named(path);
    if (own.filename() != "weights" || !is_folder(own)) return own;
    return own.has_parent_path() ? own.parent_path() : real_path(".");
}

/// `path` as a step of the run around it, which knows its number and its trainer's signs.
std::optional<Step> step_in_its_run(const fs::path& path) {
    try {
        std::optional<Run> run = run_in(folder_at(path.parent_path()));
        if (!run) return std::nullopt;
        const auto step = std::ranges::find(run->steps, path.filename().string(), &Step::name);
        return step != run->steps.end() ? std::optional(*step) : std::nullopt;
    } catch (const Error&) {
        return std::nullopt;  // A checkpoint may be readable where the folder around it is not.
    }
}

fs::path path_of(const Folder& folder) {
    return folder ? folder.label() : "";
}

class Resumer {
public:
    Resumer(const ResumeRequest& request, std::span<const Format> formats, const Reading& reading)
        : request_(request), formats_(formats), reading_(reading) {}

    /// Nothing if there is nothing to start from and the request does not allow that; `absence` then says more.
    std::optional<Resumption> decide() {
        if (!request_.from.empty()) {
            if (request_.step) throw Error(ErrorKind::usage, "--from and --step both name a step. Give one of them.");
            take(given("--from", request_.from, Start::resume), Start::resume, "it was asked for");
        } else if (!request_.resume_if_exists) {
            start_anew("resuming is turned off");
        } else if (request_.run.empty()) {
            start_anew("no run is given");
        } else if (!resume_run()) {
            return std::nullopt;
        }
        if (result_.start != Start::scratch) {
            settle_adapter();
            settle_context();
        }
        return std::move(result_);
    }

    [[nodiscard]] const std::string& absence() const { return absence_; }

private:
    bool resume_run() {
        const std::optional<Run> run = open_run(request_.run, formats_);
        if (run) result_.warnings = run->warnings;
        if (request_.step) {
            if (!run) throw Error(ErrorKind::usage, "{} holds no steps", request_.run.string());
            take(checked("--step", step_numbered(*run, *request_.step), Use::training), Start::resume,
                 "it was asked for");
            return true;
        }
        const Examiner examiner = [&](const Step& step) { return look_into(step, Use::training); };
        if (const Step* chosen = run ? choose_step(*run, request_.past_end, examiner, result_) : nullptr) {
            take(*chosen, Start::resume, result_.reason);
            return true;
        }
        return do_without(run);
    }

    /// `run` is NeMo's if it is there, and none of its steps is finished.
    bool do_without(const std::optional<Run>& run) {
        const fs::path folder = local_path(request_.run);
        refuse_unknown_steps(run ? run->folder : folder_at(folder), run ? run->steps : std::vector<Step>());
        const std::string lack =
            run ? fmt::format("{} has no last or end checkpoint", run->folder.label())
                : fmt::format("{} {}", request_.run.string(), is_there(folder) ? "holds no steps" : "does not exist");
        if (request_.ignore_no_checkpoint) {
            Diagnostic notice = note("nothing-to-resume", "There is nothing to resume from: {}.", lack);
            if (run) notice.severity = Severity::warning;
            result_.warnings.push_back(std::move(notice));
        } else if (request_.restore.empty()) {
            if (run) throw Error(ErrorKind::damaged, "{}, and none of its steps is finished.", lack);
            absence_ = fmt::format("nothing to resume from: {}.", lack);
            return false;
        }
        start_anew(lack);
        return true;
    }

    /// A new start would waste what they hold, and its saves might replace them.
    void refuse_unknown_steps(const Folder& folder, std::span<const Step> steps) const {
        std::vector<fs::path> known{local_path(request_.restore), local_path(request_.adapter)};
        for (const Step& step : steps) {
            if (why_unfinished(step).empty()) continue;
            known.emplace_back(step.label());
            for (const std::string& file : step.rank_files) known.emplace_back(step.around.label(file));
        }
        std::erase(known, fs::path());
        for (fs::path& path : known) path = real_path(path);
        const auto is_known = [&](const std::string& label) {
            return !known.empty() && std::ranges::count(known, real_path(label)) > 0;
        };
        const std::vector<std::string> found = checkpoints_in(folder, is_known, formats_);
        if (found.empty()) return;
        throw Error(ErrorKind::usage,
                    refusal("unknown-steps",
                            "{} holds checkpoints ({}), but their names do not tell which to go on from. To start "
                            "anew, use another folder.",
                            folder.label(), quote_some(found))
                        .with({"from", "PATH", "Resume from this one"}));
    }

    void start_anew(const std::string& reason) {
        if (!request_.restore.empty()) {
            take(given("--restore", request_.restore, Start::restore), Start::restore, reason);
        } else if (!request_.adapter.empty()) {
            take(given("--adapter", request_.adapter, Start::restore), Start::restore, reason);
            is_adapter_taken_ = true;
        } else {
            result_.reason = reason;
        }
    }

    void take(const Step& step, Start start, const std::string& reason) {
        result_.start = start;
        result_.path = step.label();
        result_.step = step.number;
        const Condition& condition = conditions_[step.label()];
        result_.weights = condition.weights.empty() ? step.label() : condition.weights;
        result_.reason = reason;
        result_.coverage = condition.coverage;
        if (spans_hosts(step.folder())) {
            warn("one-hosts-share", "{} is one host's share of the step. Each host must resume from its own.",
                 step.label());
        }
    }

    Condition look_into(const Step& step, Use use) {
        return conditions_[step.label()] = examine(step, formats_, reading_, use);
    }

    /// A checkpoint that the request names. Only one to resume from needs its trainer's state beside the weights.
    Step given(std::string_view role, const fs::path& path, Start use) {
        const fs::path local = local_path(path);
        std::optional<Step> step = use == Start::resume ? step_in_its_run(step_around(local)) : std::nullopt;
        if (!step) {
            const fs::path whole = is_there(local) ? step_around(local) : path;
            step = in_context(role, [&] { return resolve(whole, std::nullopt, formats_); }).step;
            if (step->trainer == nullptr) read_template(*step);
        }
        return checked(role, std::move(*step), use == Start::resume ? Use::training : Use::weights);
    }

    Step checked(std::string_view role, Step step, Use use) {
        step.doubt.clear();  // To name a step that was rolled back is to want it.
        const auto [state, cause, coverage, weights] = look_into(step, use);
        if (state == State::unfinished || state == State::damaged || state == State::unloadable) {
            throw Error(ErrorKind::damaged, "{}: {} is {}: {}", role, step.label(), name_of(state), cause);
        }
        if (state != State::finished) {
            warn("step-unchecked", "The files of {} could not be checked: {}.", step.label(), cause);
        }
        return step;
    }

    void settle_adapter() {
        const std::optional<AdapterRecord> own = adapter_record(folder_at(result_.path));
        if (!request_.adapter.empty() && !is_adapter_taken_) {
            result_.adapter = given("--adapter", request_.adapter, Start::restore).label();
            result_.base = result_.path;
            if (own) warn("base-is-adapter", "The base {} is itself an adapter.", result_.base.string());
            if (const auto record = adapter_record(folder_at(result_.adapter))) compare_base(*record);
        } else if (own || is_adapter_taken_) {
            result_.adapter = result_.path;
            find_base(own.value_or(AdapterRecord{}));
        }
    }

    void find_base(const AdapterRecord& record) {
        if (result_.start == Start::resume && !request_.restore.empty()) {
            result_.base = given("--restore", request_.restore, Start::restore).label();
            compare_base(record);
        } else if (is_there(recorded_path(record))) {
            result_.base = given("the adapter's base", record.base, Start::restore).label();
        } else {
            const std::string lack = fmt::format(
                "{} is an adapter, and {}. Give its base with --restore{}.", result_.adapter.string(),
                record.base.empty() ? "records no base" : fmt::format("its recorded base {} is not here", record.base),
                result_.start == Start::resume ? "" : ", and the adapter with --adapter");
            if (record.is_base_required) throw Error(ErrorKind::usage, "{}", lack);
            warn("base-not-found", "{}", lack);
        }
    }

    /// Empty if the record names nothing that could be on this machine.
    static fs::path recorded_path(const AdapterRecord& record) {
        try {
            return local_path(record.base);
        } catch (const Error&) {
            return {};
        }
    }

    void compare_base(const AdapterRecord& record) {
        if (record.base.empty()) return;
        const fs::path base = real_path(result_.base);
        if (const fs::path recorded = recorded_path(record); !recorded.empty()) {
            if (base == real_path(recorded) || base == real_path(named(recorded).parent_path())) return;
        }
        warn("other-base",
             "The adapter was trained on {}, but its base here is {}. Make sure that they are the same model.",
             record.base, result_.base.string());
    }

    void settle_context() {
        result_.context = path_of(context_of(folder_at(result_.path)));
        const Folder owner = folder_at(result_.base.empty() ? result_.path : result_.base);
        result_.tokenizer = path_of(tokenizer_of(owner));
        // Other trainers keep the tokenizer outside their steps.
        if (result_.tokenizer.empty() && !weights_in(owner).empty()) {
            warn("no-tokenizer", "There is no tokenizer in {}.", context_of(owner).label());
        }
    }

    template <typename... Args>
    void warn(Code code, fmt::format_string<Args...> format, Args&&... args) {
        result_.warnings.push_back(warning(code, format, std::forward<Args>(args)...));
    }

    const ResumeRequest& request_;
    std::span<const Format> formats_;
    Reading reading_;
    std::map<std::string, Condition> conditions_;  ///< By the steps' labels.
    Resumption result_;
    std::string absence_;
    /// Whether `result_.path` is the request's adapter, for want of anything to put it on.
    bool is_adapter_taken_ = false;
};

}  // namespace

Resumption resume(const ResumeRequest& request, std::span<const Format> formats, const Reading& reading) {
    Resumer resumer(request, formats, reading);
    try {
        if (std::optional<Resumption> result = resumer.decide()) return std::move(*result);
    } catch (const Error& error) {
        // Callers start from scratch on `not_found`, which a mistyped path must not lead to.
        if (error.kind() == ErrorKind::not_found) throw Error(ErrorKind::usage, "{}", error.what());
        throw;
    }
    throw Error(ErrorKind::not_found, "{}", resumer.absence());
}

}  // namespace shardwright::runs
