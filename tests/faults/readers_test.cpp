#include <algorithm>

#include "tests/faults/scene.h"
#include "tests/faults/sweep.h"
#include "tests/support/places.h"
#include "tests/support/suite.h"

namespace shardwright::test {
namespace {

std::vector<fs::path> files_at(const fs::path& path) {
    if (!fs::is_directory(path)) return {path};
    std::vector<fs::path> files;
    for (const auto& entry : fs::recursive_directory_iterator(path)) {
        if (entry.is_regular_file()) files.push_back(entry.path());
    }
    return files;
}

fs::path twin_of(const fs::path& file, const fs::path& source, const fs::path& next) {
    return file == source ? next : next / file.lexically_relative(source);
}

/// What a trainer may do to `source`. `next` is its next save, with files of the same names, sizes and times.
struct Change {
    const char* name;
    bool needs_next_save;
    void (*apply)(const fs::path& source, const fs::path& next);
};

const std::vector<Change> changes{
    {"shrunk", false,
     [](const fs::path& source, const fs::path& /*next*/) {
         for (const fs::path& file : files_at(source)) fs::resize_file(file, fs::file_size(file) / 2);
     }},
    {"removed", false, [](const fs::path& source, const fs::path& /*next*/) { fs::remove_all(source); }},
    {"rewritten in place", true,
     [](const fs::path& source, const fs::path& next) {
         for (const fs::path& file : files_at(source)) write_file(file, read_file(twin_of(file, source, next)));
     }},
    {"renamed over, file by file", true,
     [](const fs::path& source, const fs::path& next) {
         for (const fs::path& file : files_at(source)) fs::rename(twin_of(file, source, next), file);
     }},
    {"swapped as a whole", true,
     [](const fs::path& source, const fs::path& next) {
         fs::rename(source, source.string() + "-old");
         fs::rename(next, source);
     }},
    // On ext4 the new files get the numbers of the old ones.
    {"removed and copied anew", true,
     [](const fs::path& source, const fs::path& next) {
         fs::remove_all(source);
         fs::copy(next, source, fs::copy_options::recursive);
         for (const fs::path& file : files_at(source)) {
             fs::last_write_time(file, fs::last_write_time(twin_of(file, source, next)));
         }
     }},
};

/// A source that is changed while a command reads it.
class Reading {
public:
    /// `origin` is a writer, which makes two saves, or else a path in the corpus.
    Reading(const std::string& origin, const std::string& command) {
        if (origin.find('/') != std::string::npos) {
            name_ = fs::path(origin).filename();
            for (const char* save : {"1", "2"}) copy(corpus_folder() / origin, root_ / save / name_);
        } else {
            make_saves(writer_called(origin));
        }
        const std::map<std::string, Names> commands{
            {"convert", {"shardwright", "convert", source(), root_ / "outputs/copy/", "--to", "safetensors"}},
            {"ls", {"shardwright", "ls", source(), "--sha256", "--json"}},
            {"load", {"fault-trainer", "load", source()}}};
        launch_ = {commands.at(command), "descriptors"};
        if (command != "load") launch_.words.insert(launch_.words.end(), {"--device", "cpu", "--threads", "1"});
        for (const char* save : {"2", "1"}) {
            reset(save);
            clean_run_ = FaultyRun(root_, launch_).finish();
            demand(clean_run_.status == 0, "an undisturbed run: " + clean_run_.err);
            results_.push_back(result_of(clean_run_));
        }
        demand(has_next_save_ == (results_.front() != results_.back()), "the saves cannot be told apart");
    }

    /// Each change, before each call on the source.
    [[nodiscard]] std::vector<std::pair<Change, Fault>> trials() const {
        std::vector<std::pair<Change, Fault>> all;
        for (std::int64_t i = 0; i < std::ssize(clean_run_.calls); ++i) {
            if (!clean_run_.calls[i].path.starts_with(source().string())) continue;
            for (const Change& change : changes) {
                if (has_next_save_ || !change.needs_next_save) all.emplace_back(change, Fault{"any", i + 1, "pause"});
            }
        }
        return all;
    }

    void judge(const Change& change, const Fault& pause) const {
        reset("1");
        FaultyRun run(root_, launch_, pause);
        if (!run.await_pause()) return tally("trials in which the change's turn never came");
        // Only now, so that the clock has moved on since the first save was made.
        copy(root_ / "2" / name_, root_ / "next" / name_);
        change.apply(source(), root_ / "next" / name_);
        const Ending ending = run.finish();
        const std::string story = "at " + ending.struck()->name + " " + ending.struck()->path + ", status " +
                                  std::to_string(ending.status) + ": " + ending.err;
        if (ending.status == 0) {
            demand(std::ranges::count(results_, result_of(ending)) > 0, "the result is of neither save, " + story);
        } else {
            demand(ending.status == 2 && ending.err.find(root_ / "live") != std::string::npos, "a bad ending " + story);
            demand(names_in(root_ / "outputs").empty(), "something is left, " + story);
        }
        tally(std::string("source ") + change.name);
        tally(ending.status == 0 ? "which gave one save, whole" : "which gave an error");
    }

private:
    using Result = std::pair<std::string, Entries>;

    static void copy(const fs::path& from, const fs::path& to) {
        static const auto long_ago = fs::file_time_type::clock::now() - std::chrono::hours(1);
        fs::create_directories(to.parent_path());
        fs::copy(from, to, fs::copy_options::recursive);
        for (const fs::path& file : files_at(to)) fs::last_write_time(file, long_ago);
    }

    void make_saves(const WriterCase& writer) {
        make_sources(root_);
        name_ = writer.target;
        has_next_save_ = true;
        for (const int version : {1, 2}) {
            const fs::path target = root_ / std::to_string(version) / name_;
            const Ending ending = FaultyRun(root_, writer.launch(root_, target, version, false)).finish();
            demand(ending.status == 0, "saving: " + ending.err);
        }
    }

    [[nodiscard]] fs::path source() const { return root_ / "live" / name_; }

    void reset(const char* save) const {
        for (const char* folder : {"live", "next", "outputs"}) fs::remove_all(root_ / folder);
        fs::create_directory(root_ / "outputs");
        copy(root_ / save / name_, source());
    }

    [[nodiscard]] Result result_of(const Ending& ending) const {
        const Entries written = entries_of(root_ / "outputs");
        return {written.empty() ? ending.out : "", written};
    }

    TemporaryFolder folder_;
    fs::path root_ = fs::canonical(folder_.path());
    std::string name_;
    bool has_next_save_ = false;
    Launch launch_;
    Ending clean_run_;
    std::vector<Result> results_;
};

}  // namespace

class ReadersTest : public QObject {
    Q_OBJECT

private slots:
    void cleanupTestCase() { print_tallies(); }

    void a_source_that_changes_gives_an_error_or_one_whole_save_data() {
        QTest::addColumn<QString>("origin");
        QTest::addColumn<QString>("command");
        const auto add = [](const char* command, std::initializer_list<const char*> origins) {
            for (const char* origin : origins) QTest::addRow("%s/%s", command, origin) << origin << command;
        };
        add("convert", {"dcp", "megatron-dist", "megatron-legacy", "nemo", "torch", "safetensors", "hdf5", "tunix"});
        add("ls", {"dcp", "megatron-legacy", "safetensors", "orbax"});
        add("ls", {"deepspeed-stage2/run", "megatron-v09-zarr/ckpt", "nemo-v1-tar-dist/model.nemo",
                   "orbax-no-ocdbt/ckpt", "torch-fsdp-per-rank/actor"});
        add("load", {"save-dcp", "save-orbax"});
    }
    void a_source_that_changes_gives_an_error_or_one_whole_save() {
        QFETCH(QString, origin);
        QFETCH(QString, command);
        attempt("the scene", [&] {
            const Reading reading(origin.toStdString(), command.toStdString());
            for (const auto& trial : sample(reading.trials(), 6, 400)) {
                attempt(trial.first.name + (", " + trial.second.text()),
                        [&] { reading.judge(trial.first, trial.second); });
            }
        });
    }
};

SHARDWRIGHT_SUITE(ReadersTest)

}  // namespace shardwright::test

#include "readers_test.moc"
