#include "converters/containers/python_json.h"
#include "converters/formats/megatron/settings.h"
#include "core/base/text.h"
#include "tests/support/files.h"
#include "tests/support/floats.h"
#include "tests/support/places.h"
#include "tests/support/stages.h"
#include "tests/support/suite.h"

namespace shardwright::test {
namespace {

/// What `torch.save` makes of a model, its Adam and a MultiStepLR.
class Saved {
public:
    explicit Saved(const std::string& optimizer = "optimizer", const Key& number = Key::of_integer(0)) {
        add_tensor({{"model"}, {"fc.weight"}}, {4, 4});
        add_tensor({{"tokens_seen"}}, {});
        add_tensor({{optimizer}, {"state"}, number, {"step"}}, {});
        add_tensor({{optimizer}, {"state"}, number, {"square_avg"}}, {4, 4});
        add_value({{optimizer}, {"param_groups"}}, R"([{"lr": 0.001, "params": [0]}])");
        add_value({{"scheduler"}, {"milestones"}, Key::of_integer(30)}, "1");
        add_value({{"scheduler"}, {"hooks"}}, "{}");
    }

    /// As it opens from a file of `format`.
    [[nodiscard]] Checkpoint in(const std::string& format) const {
        write(checkpoint_, format, folder_ / format);
        return open_checkpoint(folder_ / format);
    }

private:
    void add_tensor(const KeyPath& path, const Dims& shape) {
        checkpoint_.tensors.push_back(tensor_of(random_floats(dice_, shape).named(name_of(path))));
        checkpoint_.tensors.back().path = path;
    }

    void add_value(const KeyPath& path, std::string_view json) {
        checkpoint_.items.push_back(make_item({name_of(path), path}, parse_python_json(json, "")));
    }

    Dice dice_{1};
    Checkpoint checkpoint_;
    TemporaryFolder folder_;
};

Checkpoint from_corpus(const std::string& name) {
    return open_checkpoint(corpus_folder() / name / "ckpt");
}

/// The code with which the conversion is refused, or "(no error)".
std::string outcome_of(const Checkpoint& source, const std::string& format, const ConversionOptions& options = {}) {
    const TemporaryFolder folder;
    return refusal_of([&] { write(source, format, folder / "0", options); });
}

Checkpoint weights_of(const Checkpoint& source) {
    return select(source, {.weights_only = true});
}

std::string item_text(const Checkpoint& checkpoint, const std::string& name) {
    const auto item = std::ranges::find(checkpoint.items, name, &Item::name);
    return item == checkpoint.items.end() ? "(absent)" : describe(item->load());
}

/// A step of transformers' Trainer, as far as the names go.
void write_trainers_step(const fs::path& step) {
    write(checkpoint_with({"fc.weight"}), "safetensors", step);
    for (const char* name : {"config.json", "trainer_state.json"}) write_file(step / name, "{}");
    for (const char* name : {"optimizer.pt", "scheduler.pt", "rng_state.pth"}) write_file(step / name, name);
}

}  // namespace

class TrainingStateTest : public QObject {
    Q_OBJECT

private slots:
    void a_cast_leaves_state_and_counters_as_they_are() {
        for (const char* optimizer : {"optimizer", "rmsprop"}) {
            const Checkpoint source = Saved(optimizer).in("dcp");
            Names changed;
            for (const Tensor& tensor : cast_to(source, DType::bfloat16).tensors) {
                if (tensor.dtype != DType::float32) changed.push_back(tensor.name);
            }
            QCOMPARE(changed, Names{"model.fc.weight"});
        }
    }

    void state_under_other_names_is_not_cast_data() {
        QTest::addColumn<std::string>("file");
        QTest::addColumn<Names>("weights");
        QTest::addColumn<Names>("state");
        const auto row = [](const char* name, const std::string& file, const Names& weights, const Names& state) {
            QTest::newRow(name) << file << weights << state;
        };
        // '>' nests, and a name that ends in '#' has one element.
        row("adam", "a.pt", {"model>fc.weight"}, {"adam>m>fc.weight", "adam>v>fc.weight", "adam>t#"});
        row("masters", "a.pt", {"model>fc.weight"}, {"master_params>0", "fp32_params>fc.weight", "iter_num#"});
        row("own keys", "a.pt", {"model>fc.weight"}, {"g_opt>slots>w", "opt>nu>w"});
        row("net", "a.pt", {"net>fc.weight"}, {"tokens_seen#", "scaler>scale#", "amp>loss_scale#"});
        row("other models", "a.pt", {"model>gain#", "opt>decoder.fc1.weight", "head>bias#", "ema>w", "ema>gain#"}, {});
        row("Meta's", "opt-125m.pt", {"model.decoder.fc1.weight", "opt.decoder.fc1.weight", "opt.v.weight"}, {});
        row("slashes", "a.safetensors", {"params/w"}, {"opt_state/0/nu/w", "optimizer/state/w/exp_avg_sq"});
        row("in a model", "model.safetensors", {"w.weight"}, {"optimizer.step", "optimizer.state.0.square_avg"});
        row("below a weight", "model.safetensors", {"w.weight"}, {"w.weight.exp_avg_sq"});
        row("its own file", "optimizer.safetensors", {}, {"w.weight.m", "w.weight.v"});
        row("optimised", "optimized.safetensors", {"w.weight"}, {});
    }
    void state_under_other_names_is_not_cast() {
        QFETCH(std::string, file);
        QFETCH(Names, weights);
        QFETCH(Names, state);
        Dice dice(1);
        Checkpoint saved;
        Names wanted;
        for (const Names* group : {&weights, &state}) {
            for (std::string name : *group) {
                const bool is_number = name.ends_with('#');
                if (is_number) name.pop_back();
                KeyPath path;
                for (const std::string_view key : split(name, '>')) path.push_back({std::string(key)});
                saved.tensors.push_back(tensor_of(random_floats(dice, {is_number ? 1 : 4}).named(name_of(path))));
                saved.tensors.back().path = path;
                if (group == &weights) wanted.push_back(name_of(path));
            }
        }
        const TemporaryFolder folder;
        write(saved, file.ends_with(".pt") ? "torch" : "safetensors", folder / file);
        Names changed;
        for (const Tensor& tensor : cast_to(open_checkpoint(folder / file), DType::float16).tensors) {
            if (tensor.dtype == DType::float16) changed.push_back(tensor.name);
        }
        std::ranges::sort(changed);
        std::ranges::sort(wanted);
        QCOMPARE(changed, wanted);
    }

    void a_model_folder_is_one_in_any_format() {
        const TemporaryFolder folder;
        const Names names{"fc.weight", "rng_embed.table", "scheduler.betas"};
        write(checkpoint_with(names), "safetensors", folder / "model");
        write_file(folder / "model/config.json", "{}");
        for (const char* format : {"dcp", "orbax", "hdf5"}) {
            write(open_checkpoint(folder / "model"), format, folder / format);
            QCOMPARE(names_of(weights_of(open_checkpoint(folder / format))), names);
        }
    }

    void state_files_under_near_names_go_along() {
        for (const char* name : {"optimizer.safetensors", "opt_state.pt", "optim.ckpt", "optimizer_state.msgpack",
                                 "trainer_state.pt", "custom_checkpoint_0.pkl"}) {
            const TemporaryFolder folder;
            write(checkpoint_with({"fc.weight"}), "safetensors", folder / "step");
            write_file(folder / "step" / name, "moments");
            write(open_checkpoint(folder / "step"), "safetensors", folder / "copy");
            QCOMPARE(read_file(folder / "copy" / name), "moments");
            write(checkpoint_with({"state.0.exp_avg"}), "torch", folder / "step/optimizer_states/rank0.pt");
            write(open_checkpoint(folder / "step"), "safetensors", folder / "whole");
            QVERIFY(snapshot_of(folder / "whole") == snapshot_of(folder / "step"));
            write_file(folder / "step/optimizer_0/unknown", "moments");
            QCOMPARE(outcome_of(open_checkpoint(folder / "step"), "safetensors"), "state-lost");
        }
    }

    void dropped_rng_state_is_routine() {
        for (const char* name : {"megatron-llama-tp2pp2", "megatron-llama-legacy-tp2pp2"}) {
            const TemporaryFolder folder;
            const Conversion conversion(from_corpus(name), writable_format("megatron-dist"), folder / "out",
                                        {Layout{Mesh::parse("tp=1")}});
            const auto& omissions = conversion.plan().omissions;
            QCOMPARE(std::ranges::count(omissions, Omission::Kind::asked, &Omission::kind), 1);
            QCOMPARE(std::ranges::count(omissions, Omission::Kind::lost, &Omission::kind), 0);
        }
    }

    void the_names_of_keras_layers_are_no_loss() {
        const Checkpoint keras = open_checkpoint(corpus_folder() / "hdf5-keras-weights/model.weights.h5");
        QCOMPARE(keras.omissions.size(), 1U);
        QVERIFY(keras.omissions.front().kind == Omission::Kind::redundant);
    }

    void all_tensors_of_a_model_folder_are_weights() {
        const TemporaryFolder folder;
        const Names names{"optimizer.weight", "rng_embed.table", "scheduler.betas", "step"};
        write(checkpoint_with(names), "safetensors", folder / "model");
        QCOMPARE(names_of(weights_of(open_checkpoint(folder / "model"))), names);

        write(checkpoint_with({"fc.weight", "optim.state.fc.weight.exp_avg", "step"}), "safetensors", folder / "state");
        QCOMPARE(names_of(weights_of(open_checkpoint(folder / "state"))), Names{"fc.weight"});
    }

    void integer_keys_and_empty_dicts_come_back_data() {
        QTest::addColumn<std::string>("format");
        for (const char* format : {"dcp", "orbax", "hdf5"}) QTest::newRow(format) << std::string(format);
    }
    void integer_keys_and_empty_dicts_come_back() {
        QFETCH(std::string, format);
        const TemporaryFolder folder;
        const Saved saved;
        write(saved.in(format), "torch", folder / "back.pt", {.verify = true});
        const Checkpoint back = open_checkpoint(folder / "back.pt");
        QVERIFY(back.find_tensor("optimizer.state.0.step")->path[2].original.is(ValueKind::integer));
        QCOMPARE(item_text(back, "scheduler"), "{'milestones': {30: 1}, 'hooks': {}}");
    }

    void keys_that_torch_made_text_follow_the_param_groups() {
        const TemporaryFolder folder;
        const Saved saved("optimizer", Key{"0"});
        write(saved.in("dcp"), "torch", folder / "back.pt");
        const Checkpoint back = open_checkpoint(folder / "back.pt");
        QVERIFY(back.find_tensor("optimizer.state.0.step")->path[2].original.is(ValueKind::integer));
    }

    void state_that_the_target_cannot_hold_is_a_harm() {
        const Saved saved;
        const Checkpoint source = saved.in("torch");
        for (const char* format : {"safetensors", "tunix"}) {
            QCOMPARE(outcome_of(source, format), "state-lost");
            QCOMPARE(outcome_of(weights_of(source), format), "(no error)");
            QCOMPARE(outcome_of(source, format, {.allow = {"state-lost"}}), "(no error)");
        }
        QCOMPARE(outcome_of(source, "torch", {.max_file_size = 64}), "state-lost");
        QCOMPARE(outcome_of(select(source, {.exclude = {"optimizer"}}), "safetensors"), "state-lost");
        QCOMPARE(outcome_of(select(source, {.exclude = {"optimizer", "scheduler"}}), "safetensors"), "(no error)");
    }

    void state_that_megatron_would_not_load_is_a_harm() {
        const Checkpoint step = from_corpus("megatron-optim-fully-reshardable");
        QCOMPARE(outcome_of(step, "megatron-dist"), "(no error)");
        QCOMPARE(outcome_of(step, "megatron-legacy"), "state-lost");
        QCOMPARE(outcome_of(weights_of(step), "megatron-legacy"), "(no error)");
        QCOMPARE(outcome_of(select(step, {.exclude = {"iteration"}}), "megatron-dist"), "state-lost");

        const TemporaryFolder folder;
        write(step, "dcp", folder / "dcp");
        const Checkpoint general = open_checkpoint(folder / "dcp");
        QCOMPARE(outcome_of(general, "megatron-dist"), "(no error)");
        const Renaming as_in_torch{.rules = {R"(^optimizer\.state\.(\w+)\.(.*)=optim.state.\2.\1)"}};
        QCOMPARE(outcome_of(rename(general, as_in_torch), "megatron-dist"), "state-lost");
    }

    void only_objects_of_the_model_are_missed() {
        QCOMPARE(outcome_of(from_corpus("dcp-objects"), "orbax"), "objects-lost");
        for (const char* format : {"safetensors", "orbax", "tunix"}) {
            QCOMPARE(outcome_of(from_corpus("megatron-llama-tp2pp2"), format), "(no error)");
        }
    }

    void nemo_takes_only_its_own_names_and_state() {
        const Checkpoint step = from_corpus("megatron-optim-fully-reshardable");
        QCOMPARE(outcome_of(weights_of(from_corpus("dcp-fsdp2")), "nemo"), "not-nemo-names");
        QCOMPARE(outcome_of(weights_of(step), "nemo"), "(no error)");
        QCOMPARE(outcome_of(step, "nemo"), "state-lost");
    }

    void a_release_starts_at_the_first_sample() {
        const TemporaryFolder folder;
        Checkpoint step = from_corpus("megatron-llama-tp2pp2");
        megatron::edit_args(step, {{"consumed_train_samples", std::int64_t{12345}, true}});
        write(step, "megatron-dist", folder / "step");
        write(weights_of(step), "megatron-dist", folder / "weights");
        const auto position = [&](const char* name) {
            return open_checkpoint(folder / name).settings.plain().find("consumed_train_samples").as_integer();
        };
        QCOMPARE(position("step"), 12345);
        QCOMPARE(position("weights"), 0);
    }

    void interleaved_optimizer_rows_keep_their_layout() {
        Checkpoint step =
            checkpoint_with({"optimizer.state.exp_avg.decoder.layers.mlp.experts.experts.linear_fc1.weight"});
        step.mesh = {{"tp", 2, 1}};
        const auto to = [&](const char* mesh) {
            return outcome_of(step, "dcp", {.layout = Layout{Mesh::parse(mesh)}});
        };
        QCOMPARE(to("tp=1"), "(no error)");
        step.settings = parse_python_json(R"({"moe_mlp_glu_interleave_size": 2})", "");
        QCOMPARE(to("tp=1"), "optimizer-bound");
    }

    void a_trainers_files_go_along_or_all_stay() {
        const TemporaryFolder folder;
        write_trainers_step(folder / "step");
        const Checkpoint step = open_checkpoint(folder / "step");
        write(step, "safetensors", folder / "copy");
        QVERIFY(snapshot_of(folder / "copy") == snapshot_of(folder / "step"));
        write(weights_of(step), "safetensors", folder / "weights");
        QCOMPARE(names_in(folder / "weights"), (Names{"config.json", "model.safetensors"}));
        write(select(step, {.exclude = {"optimizer.pt"}}), "safetensors", folder / "rest");
        QCOMPARE(names_in(folder / "rest"), (Names{"config.json", "model.safetensors"}));
        QCOMPARE(outcome_of(select(step, {.exclude = {"scheduler*"}}), "safetensors"), "state-lost");
        QCOMPARE(refusal_of([&] { write(step, "safetensors", folder / "one.safetensors"); }), "state-lost");
    }

    void a_folder_of_state_that_stays_behind_is_a_harm() {
        const TemporaryFolder folder;
        write(checkpoint_with({"fc.weight"}), "safetensors", folder / "step");
        write_file(folder / "step/optimizer.py", "");
        QCOMPARE(outcome_of(open_checkpoint(folder / "step"), "safetensors"), "(no error)");
        write_file(folder / "step/optimizer_0/part", "moments");
        QCOMPARE(outcome_of(open_checkpoint(folder / "step"), "safetensors"), "state-lost");
        QCOMPARE(outcome_of(weights_of(open_checkpoint(folder / "step")), "safetensors"), "(no error)");
    }

    void megatrons_position_in_the_data_goes_into_the_step() {
        const TemporaryFolder folder;
        write(from_corpus("megatron-llama-tp2pp2"), "dcp", folder / "dcp");
        write(checkpoint_with({"consumed_train_samples"}, {}), "torch", folder / "dcp/train_state.pt");
        write(open_checkpoint(folder / "dcp"), "megatron-dist", folder / "run");
        QCOMPARE(read_file(folder / "run/iter_0000010/train_state.pt"), read_file(folder / "dcp/train_state.pt"));
    }
};

SHARDWRIGHT_SUITE(TrainingStateTest)

}  // namespace shardwright::test

#include "training_state_test.moc"
