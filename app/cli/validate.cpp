#include "converters/api/validate.h"

#include "app/cli/command.h"
#include "app/cli/interruption.h"
#include "app/cli/progress_bar.h"
#include "app/cli/terminal.h"
#include "app/launch/journal_writer.h"
#include "app/launch/mpi_launcher.h"
#include "core/base/error.h"
#include "core/storage/local/staged_target.h"
#include "core/storage/store.h"

namespace shardwright::cli {
namespace {

namespace fs = std::filesystem;

/// A file for the JUnit report. An earlier one is removed before the checks, so that a bad path is told at once, and a
/// run that is killed does not leave an earlier run's verdict.
class ReportFile {
public:
    explicit ReportFile(fs::path path) : path_(std::move(path)) {
        if (is_regular_file(path_) && file_size(path_) > 0 && path_.extension() != ".xml" &&
            !open_file(path_)->head(5).starts_with("<?xml")) {
            throw Error(ErrorKind::usage, "--junit {} would replace a file that is no XML. Name another.",
                        path_.string());
        }
        if (is_directory(path_)) throw system_error("write", path_, EISDIR);
        if (is_other(path_)) return;                  // Such as /dev/stdout.
        if (exists(path_)) path_ = canonical(path_);  // A link must still lead there afterwards.
        StagedTarget earlier(path_, true);
        if (exists(path_)) earlier.remove_target();
    }

    void write(const std::string& text) const { write_whole_file(path_, text); }

private:
    fs::path path_;
};

class ValidateCommand final : public Command {
public:
    void declare(const Syntax& syntax) override {
        syntax.argument("PATH", request_.input.path, path_help, false);
        syntax.options(api::options_of(request_));
        syntax.options({api::option("junit", "FILE", junit_, "Also write the report as JUnit XML")});
        syntax.examples(R"(  shardwright validate ckpt
  shardwright validate run --quick
  shardwright validate copy --against listing.json --junit report.xml
  shardwright validate ckpt --save-as tp=2,pp=4 --load-as tp=4,pp=2 --async
  shardwright validate --synthetic 2GB --suite builtin --scratch /lustre/tmp

Exit status: 0 if no check fails, 1 if one does, as any does for damage; 2 if the checks could not be made.)");
    }

    [[nodiscard]] bool leaves_device_to_ranks() const override { return request_.round_trips.is_wanted(); }

    int run(const CommonOptions& common) override {
        request_.engine = common.engine;
        if (leaves_device_to_ranks()) request_.round_trips.device = common.device;
        std::optional<ReportFile> junit;
        if (!junit_.empty()) junit.emplace(junit_);

        const api::ValidateReport report = validate(common, junit);
        common.journal->add(report);
        print_diagnostics(report.notices);
        if (junit) junit->write(api::report_as_junit(report));
        if (common.json) {
            print(api::report_as_json(report));
        } else {
            print(common.quiet ? api::faults_as_text(report) : api::report_as_text(report));
        }
        return report.is_ok ? exit_fine : exit_finding;
    }

private:
    /// If the checks cannot be made, the JUnit report says why, since CI may show nothing else.
    [[nodiscard]] api::ValidateReport validate(const CommonOptions& common, std::optional<ReportFile>& junit) const {
        Progress& progress = common.journal->progress();
        const Interruption interruption(progress);
        const ProgressBar bar(progress, common.quiet);
        const auto tell = [&](const auto& news) { common.journal->add(news); };
        try {
            return api::validate(request_, progress, &launch::mpi_launcher, tell, tell);
        } catch (const Error& error) {
            api::ValidateReport report;
            report.subject = request_.input.path.string();
            report.checks.push_back({"validate", CheckStatus::fail, error.what()});
            if (junit) junit->write(api::report_as_junit(report));
            throw;
        }
    }

    api::ValidateRequest request_;
    fs::path junit_;
};

}  // namespace

std::unique_ptr<Command> make_validate() {
    return std::make_unique<ValidateCommand>();
}

}  // namespace shardwright::cli
