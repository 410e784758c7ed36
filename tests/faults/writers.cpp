#include "tests/faults/writers.h"

#include <algorithm>
#include <cstring>
#include <sstream>

#include "tests/support/places.h"

namespace shardwright::test {
namespace {

std::vector<WriterCase> list_writers() {
    using enum WriterCase::Kind;
    const std::string convert = "shardwright convert SOURCE TARGET --to ";
    std::vector<WriterCase> writers{
        {"dcp", "step_2", convert + "dcp --layout fsdp=2"},
        {"megatron-dist", "step_2", convert + "megatron-dist --layout tp=2"},
        {"megatron-legacy", "step_2", convert + "megatron-legacy --layout tp=2"},
        {"megatron-fsdp", "step_2", convert + "megatron-fsdp --layout fsdp=2"},
        {"nemo", "m--step=2-last", convert + "nemo --allow not-nemo-names"},
        {"torch", "step=2.ckpt", convert + "torch"},
        {"safetensors", "step_2", convert + "safetensors --max-file-size 8K --verify"},
        {"safetensors-file", "model.safetensors", convert + "safetensors"},
        {"orbax", "2", convert + "orbax"},
        {"hdf5", "step_2", convert + "hdf5 --layout tp=2"},
        {"hf", "step-2", convert + "hf"},
        {"tunix", "2", convert + "tunix"},
        {"deepspeed", "step_2", "shardwright convert ZERO TARGET --layout dp=3"},
        {"merge", "step_2", "shardwright merge SOURCE ADAPTER TARGET"},
        {"show-out", "slice.npy", "shardwright show SOURCE lm_head.weight --out TARGET"},
        {"junit", "report.xml", "shardwright validate SOURCE --quick --junit TARGET", removes_first},
        {"save-dcp", "step_2", "fault-trainer save TARGET dcp VERSION"},
        {"save-megatron-dist", "step_2", "fault-trainer save TARGET megatron-dist VERSION"},
        {"save-orbax", "2", "fault-trainer save TARGET orbax VERSION"},
        {"save-hdf5", "step_2", "fault-trainer save TARGET hdf5 VERSION"},
        {"save-safetensors", "step_2", "fault-trainer save TARGET safetensors VERSION"},
        {"save-torch", "step=2.ckpt", "fault-trainer save TARGET torch VERSION"},
        {"manager-keep-1", "", "fault-trainer manage TARGET dcp VERSION 1", adds_steps},
        {"manager-tunix", "", "fault-trainer manage TARGET tunix VERSION 9", adds_steps},
    };
    if (fs::exists(built_program("shardwright-worker"))) {
        const std::string on_ranks = convert + "dcp --layout fsdp=2 --ranks 2";
        writers.push_back({"ranks-parent", "step_2", on_ranks});
        writers.push_back({"ranks-workers", "step_2", on_ranks, replaces, "shardwright-worker"});
    }
    return writers;
}

/// Changes the lowest bits of each float32.
void vary_weights(const fs::path& file, int version) {
    std::string bytes = read_file(file);
    std::uint64_t header = 0;
    std::memcpy(&header, bytes.data(), sizeof header);
    for (std::size_t i = sizeof header + header; i < bytes.size(); i += 4) {
        bytes[i] = static_cast<char>(bytes[i] ^ version);
    }
    write_file(file, bytes);
}

}  // namespace

Launch WriterCase::launch(const fs::path& root, const fs::path& target_path, int version, bool force) const {
    const std::map<std::string, std::string> meanings{{"SOURCE", root / "sources" / std::to_string(version)},
                                                      {"ZERO", root / "sources" / ("zero" + std::to_string(version))},
                                                      {"ADAPTER", root / "sources/adapter"},
                                                      {"TARGET", target_path},
                                                      {"VERSION", std::to_string(version)}};
    Launch launch{{}, victim.empty() ? "" : "frozen-date", victim};
    std::istringstream words(command);
    for (std::string word; words >> word;) launch.words.push_back(meanings.contains(word) ? meanings.at(word) : word);
    if (launch.words.front() == "shardwright") {
        launch.words.insert(launch.words.end(), {"--device", "cpu", "--threads", "1"});
    }
    if (force && kind == Kind::replaces) launch.words.emplace_back("--force");
    return launch;
}

const std::vector<WriterCase>& all_writers() {
    static const std::vector<WriterCase> writers = list_writers();
    return writers;
}

const WriterCase& writer_called(const std::string& name) {
    return all_writers().at(std::ranges::find(all_writers(), name, &WriterCase::name) - all_writers().begin());
}

void make_sources(const fs::path& root) {
    const fs::path fixture = corpus_folder() / "../lora/lora-plain";
    fs::create_directories(root / "sources");
    fs::copy(fixture / "adapter", root / "sources/adapter");
    for (const int version : {1, 2, 3}) {
        const fs::path source = root / "sources" / std::to_string(version);
        fs::copy(fixture / "base", source);
        vary_weights(source / "model.safetensors", version);
        write_file(source / "generation_config.json", R"({"max_length": )" + std::to_string(version) + "}");
        const fs::path zero = root / "sources" / ("zero" + std::to_string(version));
        fs::copy(corpus_folder() / "deepspeed-stage1/run/global_step2", zero);
        fs::copy(source / "generation_config.json", zero);
    }
}

}  // namespace shardwright::test
