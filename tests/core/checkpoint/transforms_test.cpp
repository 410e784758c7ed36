#include "core/checkpoint/name_tree.h"
#include "core/checkpoint/side_files.h"
#include "tests/support/checkpoints.h"
#include "tests/support/files.h"
#include "tests/support/places.h"
#include "tests/support/stages.h"
#include "tests/support/suite.h"

namespace shardwright::test {
namespace {

Checkpoint training_state() {
    return checkpoint_with({"model.a.weight", "model.a.bias", "model.ab.weight", "optim.state.a.weight.exp_avg",
                            "rng_state", "lr_scheduler.last_lr"});
}

Checkpoint with_values() {
    return open_checkpoint(corpus_folder() / "dcp-objects/ckpt");
}

Names sorted(Names names) {
    std::ranges::sort(names);
    return names;
}

}  // namespace

class TransformsTest : public QObject {
    Q_OBJECT

private slots:
    void a_pattern_is_a_glob_or_names_a_group() {
        QCOMPARE(names_of(select(training_state(), {.include = {"*.bias"}})), Names{"model.a.bias"});
        QCOMPARE(names_of(select(training_state(), {.include = {"model.a"}})),
                 (Names{"model.a.weight", "model.a.bias"}));
        QCOMPARE(names_of(select(training_state(), {{"model"}, {"*.weight"}})), Names{"model.a.bias"});
    }

    void weights_only_names_all_that_it_leaves_out() {
        const Checkpoint weights = select(training_state(), {.weights_only = true});
        QCOMPARE(names_of(weights), (Names{"model.a.weight", "model.a.bias", "model.ab.weight"}));
        QCOMPARE(weights.omissions.size(), 1U);
        QCOMPARE(weights.omissions[0].names,
                 (Names{"optim.state.a.weight.exp_avg", "rng_state", "lr_scheduler.last_lr"}));
    }

    void weights_only_goes_by_role_and_not_by_a_word_alone() {
        const Names weights{"rng_proj.weight", "step.weight", "scheduler.0.bias", "options.state_embedding",
                            "train_state.params.kernel"};
        Names names{"opt.state.0.step", "optimizer_G.state.0.square_avg", "app.rng_state"};
        names.insert(names.end(), weights.begin(), weights.end());
        QCOMPARE(names_of(select(checkpoint_with(names), {.weights_only = true})), weights);
    }

    void a_pattern_reaches_into_a_stored_value() {
        QCOMPARE(names_of(select(with_values(), {.include = {"milestones.[02]"}})),
                 (Names{"milestones.0", "milestones.2"}));
    }

    void a_pattern_that_matches_nothing_is_pointed_out() {
        VERIFY_MENTIONS(select(training_state(), {{}, {"optimiser.*"}}).notices.at(0).text, "optimiser.*", "nothing");
        VERIFY_MENTIONS(rename(training_state(), {{"module."}, {}}).notices.at(0).text, "module.", "nothing");
        VERIFY_REFUSED(select(training_state(), {.include = {"weight"}}), "leaves nothing");
    }

    void a_mistyped_name_gets_a_suggestion() {
        VERIFY_REFUSED(select(training_state(), {.include = {"model.a.bais"}}), "Did you mean 'model.a.bias'?");
        VERIFY_MENTIONS(select(training_state(), {.exclude = {"rng_stat"}}).notices.at(0).text,
                        "Did you mean 'rng_state'?");
        for (const auto& names :
             {std::pair("pt", "torch"), {"h5", "hdf5"}, {"HuggingFace", "hf"}, {"torch_dist", "megatron-dist"}}) {
            VERIFY_REFUSED(writable_format(names.first), fmt::format("Did you mean '{}'?", names.second));
        }
    }

    void a_side_file_in_utf16_is_edited_as_text() {
        using namespace std::string_literals;
        Checkpoint checkpoint;
        checkpoint.side_files = {memory_source("\xff\xfe{\0}\0"s, "config.json", "config.json")};
        QVERIFY(edit_side_file(checkpoint, "config.json", [](std::string text) { return text.insert(1, " "); }));
        QCOMPARE(checkpoint.side_files[0]->read_all(100), "{ }");
    }

    void a_file_of_zeros_is_damage() {
        const TemporaryFolder folder;
        write_file(folder / "model", std::string(5000, '\0'));
        VERIFY_REFUSED(open_checkpoint(folder / "model"), "model", "nothing but zeros");
    }

    void prefixes_are_stripped_and_then_rules_applied() {
        const Checkpoint source = checkpoint_with({"module.h.0.w", "module.h.11.w", "other.module.w"});
        const Checkpoint renamed = rename(source, {{"module."}, {R"(^h\.(\d+)=layers.\1)", R"(\.(w)$=.$1eight)"}});
        QCOMPARE(names_of(renamed), (Names{"layers.0.weight", "layers.11.weight", "other.module.weight"}));
        QCOMPARE(bytes_of(renamed.tensors[1]), bytes_of(source.tensors[1]));
    }

    void a_prefix_does_not_cut_a_key_in_two() {
        QCOMPARE(names_of(rename(checkpoint_with({"model.w", "model_ema.w"}), {{"model"}, {}})),
                 (Names{"w", "model_ema.w"}));
    }

    void values_are_renamed_as_tensors_are() {
        const Checkpoint scheduler = select(with_values(), {.include = {"scheduler"}});
        QCOMPARE(sorted(names_of(rename(scheduler, {{}, {"last_epoch=epoch"}}))),
                 (Names{"scheduler.base_lrs.0", "scheduler.epoch"}));
    }

    void a_collision_names_both_entries() {
        VERIFY_REFUSED(rename(training_state(), {{}, {R"(\.ab\.=.a.)"}}), "'model.a.weight'", "'model.ab.weight'");
        VERIFY_REFUSED(rename(with_values(), {{}, {"^step$=weight"}}), "'step'", "'weight'", "collide");
    }

    void a_bad_rule_is_refused() {
        VERIFY_REFUSED(rename(training_state(), {{}, {"weight"}}), "REGEX=TEXT");
        VERIFY_REFUSED(rename(training_state(), {{}, {"(a=b"}}), "(a=b", "missing )");
        VERIFY_REFUSED(rename(training_state(), {{}, {".*="}}), "without a name");
    }

    void a_cast_changes_real_floats_only() {
        using namespace std::string_literals;
        const std::string one = "\0\0\x80\x3f"s;
        const Checkpoint cast = cast_to(
            checkpoint_of({tensor_of({"real", DType::float32, {1}, one}), tensor_of({"count", DType::int32, {1}, one}),
                           tensor_of({"phase", DType::complex64, {1}, one + one})}),
            DType::float16);
        QCOMPARE(cast.tensors[0].dtype, DType::float16);
        QCOMPARE(bytes_of(cast.tensors[0]), "\0\x3c"s);
        QCOMPARE(cast.tensors[1].dtype, DType::int32);
        QCOMPARE(bytes_of(cast.tensors[1]), one);
        QCOMPARE(cast.tensors[2].dtype, DType::complex64);
        QCOMPARE(bytes_of(cast.tensors[2]), one + one);
    }

    void a_cast_corrects_the_config() {
        const TemporaryFolder folder;
        const fs::path source = corpus_folder() / "safetensors-llama-sharded/ckpt";
        write(cast_to(open_checkpoint(source), DType::float32), "safetensors", folder / "out");
        std::string config = read_file(source / "config.json");
        QCOMPARE(read_file(folder / "out/config.json"), config.replace(config.find("bfloat16"), 8, "float32"));
    }

    void a_cast_does_not_part_quantised_weights_from_their_scales() {
        const Checkpoint whole = open_checkpoint(corpus_folder() / "safetensors-fp8-blocks/ckpt");
        VERIFY_REFUSED(cast_to(select(whole, {.include = {"*.weight"}}), DType::bfloat16), "quantised",
                       "_proj.weight'");
        QCOMPARE(cast_to(select(whole, {.include = {"*norm*"}}), DType::float16).tensors.at(0).dtype, DType::float16);
    }

    void only_layers_that_are_alike_are_folded() {
        Checkpoint checkpoint = checkpoint_with({"h.0.w", "h.1.w", "h.2.w", "h.4.w", "h.5.w", "h.7.w"});
        checkpoint.tensors.push_back(checkpoint_with({"h.3.w"}, {2, 8}).tensors[0]);
        const Listing listing = list(checkpoint);
        NameNode root = make_name_tree(listing);
        fold_repeats(root);
        Names labels;
        for (const NameNode& child : root.children.at(0).children) labels.push_back(child.label);
        QCOMPARE(labels, (Names{"{0..2}.w", "3.w", "{4..5}.w", "7.w"}));
        QCOMPARE(root.bytes, 7 * 16 * 4);
    }
};

SHARDWRIGHT_SUITE(TransformsTest)

}  // namespace shardwright::test

#include "transforms_test.moc"
