#pragma once

#include <algorithm>
#include <chrono>

#include "tests/support/checkpoints.h"
#include "tests/support/files.h"
#include "tests/support/places.h"
#include "tests/support/suite.h"

/// Runs put together from the corpus's checkpoints and the trainers' marker files.
namespace shardwright::test {

/// The runs that the real trainers wrote, a folder for each.
inline fs::path trainers_folder() {
    return corpus_folder().parent_path() / "trainers";
}

class RunFolder : public TemporaryFolder {
public:
    /// Copies a file or folder of the corpus to `name`.
    fs::path add(const fs::path& name, const fs::path& original) const {
        fs::create_directories((*this / name).parent_path());
        return copy(corpus_folder() / original, name);
    }

    /// Copies the run of the real `trainer`, with its links, to `name`.
    fs::path add_run(const std::string& trainer, const fs::path& name = "run") const {
        fs::create_directories(*this / name);
        fs::copy(trainers_folder() / trainer / "run", *this / name,
                 fs::copy_options::recursive | fs::copy_options::copy_symlinks);
        return *this / name;
    }

    fs::path add_dcp(const fs::path& name) const { return add(name, "dcp-fsdp2/ckpt"); }
    /// A Lightning file whose global_step is 4.
    fs::path add_ckpt(const fs::path& name) const { return add(name, "torch-lightning/epoch=1-step=4.ckpt"); }
    /// A NeMo 2 step, with weights/ and context/.
    fs::path add_nemo(const fs::path& name) const { return add(name, "nemo-lora/base"); }

    fs::path add_nemo_adapter(const fs::path& name, const std::string& base) const {
        fs::path step = add(name, "nemo-lora/adapter");
        write_file(step / "weights/adapter_metadata.json", R"({"model_ckpt_path": ")" + base + "\"}");
        return step;
    }

    fs::path add_trainer_step(const fs::path& name) const {
        fs::path step = add(name, "safetensors-llama-sharded/ckpt");
        for (const char* state : {"optimizer.pt", "scheduler.pt", "training_args.bin"}) {
            add(name / state, "torch-state-dict/model.pt");
        }
        write_file(step / "trainer_state.json", "{}\n");
        return step;
    }

    void mark_unfinished(const std::string& name) const { write_file(*this / (name + "-unfinished"), ""); }
};

inline void make_older(const fs::path& path, int hours) {
    fs::last_write_time(path, fs::file_time_type::clock::now() - std::chrono::hours(hours));
}

inline void cut_in_half(const fs::path& file) {
    fs::resize_file(file, fs::file_size(file) / 2);
}

/// Flips a bit in the elements of the largest tensor of the checkpoint at `path`.
inline void corrupt_a_tensor(const fs::path& path) {
    const Checkpoint checkpoint = open_checkpoint(path);
    const Tensor& tensor = *std::ranges::max_element(checkpoint.tensors, {}, &Tensor::byte_count);
    const Shard& shard = tensor.source->shards().front();
    TileReader reader;
    const auto bytes = reader.read(tensor, shard.box);
    flip_bit_within(shard.file->label(), {reinterpret_cast<const char*>(bytes.data()), bytes.size()});
}

inline std::string text_of(const auto& lines) {
    std::string text;
    for (const std::string& line : lines) text += line + "\n";
    return text;
}

inline std::string passed_over(const runs::Resumption& result) {
    std::string text;
    for (const auto& [path, reason, is_damaged] : result.passed_over) {
        text += path.filename().string() + ": " + reason + "\n";
    }
    return text;
}

/// Sets an environment variable while it lives.
class ScopedVariable {
public:
    ScopedVariable(const char* name, const fs::path& value) : name_(name), before_(qgetenv(name)) {
        qputenv(name, value.c_str());
    }
    ScopedVariable(const ScopedVariable&) = delete;
    ScopedVariable& operator=(const ScopedVariable&) = delete;
    ~ScopedVariable() { before_.isNull() ? qunsetenv(name_) : qputenv(name_, before_); }

private:
    const char* name_;
    QByteArray before_;
};

}  // namespace shardwright::test
