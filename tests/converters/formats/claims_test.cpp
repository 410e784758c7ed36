#include "converters/checks/config_check.h"
#include "converters/formats/megatron/common_state.h"
#include "converters/formats/megatron/rank_merge.h"
#include "converters/formats/megatron/settings.h"
#include "converters/transforms/translate/recipe.h"
#include "converters/transforms/translate/translate.h"
#include "core/checkpoint/side_files.h"
#include "core/checkpoint/value_builder.h"
#include "tests/support/checkpoints.h"
#include "tests/support/files.h"
#include "tests/support/places.h"
#include "tests/support/stages.h"
#include "tests/support/suite.h"

/// Files that parse, but whose counts, shapes and names would take time or memory without end if they were believed.
namespace shardwright::test {
namespace {

constexpr std::int64_t vast = std::int64_t{1} << 40;

Checkpoint opened_case(const std::string& name) {
    return open_checkpoint(corpus_folder() / ("megatron-" + name) / "ckpt");
}

Checkpoint with_arg(Checkpoint checkpoint, const char* name, std::int64_t value) {
    megatron::edit_args(checkpoint, {{name, value, true}});
    return checkpoint;
}

Checkpoint with_shape(Checkpoint checkpoint, const std::string& name, const Dims& shape) {
    *std::ranges::find(checkpoint.tensors, name, &Tensor::name) = broadcast_tensor(name, shape);
    return checkpoint;
}

Checkpoint with_file(Checkpoint checkpoint, const std::string& name, std::string text) {
    set_side_file(checkpoint, memory_source(std::move(text), name, name));
    return checkpoint;
}

/// The first `part` of `text` becomes `with`.
std::string replaced(std::string text, std::string_view part, std::string_view with) {
    return text.replace(text.find(part), part.size(), with);
}

Checkpoint with_config_edit(const std::string& name, std::string_view part, std::string_view with) {
    const std::string config = read_file(corpus_folder() / ("megatron-" + name) / "ckpt/config.json");
    return with_file(opened_case(name), "config.json", replaced(config, part, with));
}

Checkpoint named(Checkpoint checkpoint, const std::string& naming) {
    return recipes::translate(std::move(checkpoint), {.names = naming});
}

}  // namespace

class ClaimsTest : public QObject {
    Q_OBJECT

private slots:
    void megatrons_args_cannot_make_up_a_million_rank_folders() {
        const TemporaryFolder folder;
        Checkpoint state = checkpoint_of({broadcast_tensor("model.w", {2})});
        state.tensors[0].path = {{"model"}, {"w"}};
        ValueBuilder builder;
        const ValueBuilder::Id args = builder.name_space({{"tensor_model_parallel_size", builder.integer(1000)},
                                                          {"pipeline_model_parallel_size", builder.integer(1000)}});
        state.items.push_back(make_item({"args", {}, 1}, std::move(builder).finish(args)));
        fs::create_directories(folder / "iter/mp_rank_00_000");
        write(state, "torch", folder / "iter/mp_rank_00_000/model_optim_rng.pt");
        VERIFY_REFUSED(open_checkpoint(folder / "iter"), "iter", "1000000 ranks", "1 folder");
    }

    void nemos_config_cannot_make_up_a_million_rank_folders() {
        const TemporaryFolder folder;
        write_file(folder / "model/model_config.yaml",
                   "tensor_model_parallel_size: 999\npipeline_model_parallel_size: 999\n");
        write_file(folder / "model/mp_rank_00/model_weights.ckpt", "");
        VERIFY_REFUSED(open_checkpoint(folder / "model"), "model", "998001 ranks");
    }

    void layer_numbers_add_up_beyond_32_bits() {
        constexpr int stages = 2200;
        const Tensor norm = broadcast_tensor("decoder.layers.999999.q_layernorm.weight", {1});
        std::vector<megatron::RankState> ranks;
        ranks.reserve(stages);
        for (int stage = 0; stage < stages; ++stage) ranks.push_back({0, stage, 0, stage, {{norm}}});
        Checkpoint checkpoint;
        megatron::merge_ranks(ranks, {.pp = stages, .has_unlike_layers = true}, checkpoint);
        QCOMPARE(checkpoint.tensors.at(stages - 1).name, "decoder.layers.2199999999.q_layernorm.weight");
    }

    void links_that_loop_in_nemos_context_are_left_out() {
        const TemporaryFolder folder;
        const fs::path step = folder.copy(corpus_folder() / "nemo-lora/base", "step");
        for (int i = 0; i < 20; ++i) fs::create_directory_symlink(".", step / "context" / std::to_string(i));
        const Checkpoint checkpoint = open_checkpoint(step);
        QVERIFY(side_file(checkpoint, "context/nemo_tokenizer/tokenizer_config.json"));
        VERIFY_MENTIONS(checkpoint.omissions.at(0).reason, "context/", "too many");
    }

    void a_vast_stack_is_refused_before_it_is_taken_apart() {
        const std::string name = "decoder.layers.mlp.linear_fc2.weight";
        const Checkpoint model = with_shape(opened_case("vocab131-tp1"), name, {vast, 1, 1});
        VERIFY_REFUSED(named(model, "hf"), name, "pieces");
        const TemporaryFolder folder;
        const Checkpoint bare = checkpoint_of({broadcast_tensor(name, {vast, 0, 0})});
        VERIFY_REFUSED(write(bare, "megatron-dist", folder / "out"), name, "layers and experts");
    }

    void vast_counts_in_the_settings_are_refused() {
        for (const char* name : {"num_layers", "num_attention_heads"}) {
            const char* limit = std::string_view(name) == "num_layers" ? "limit is 1024" : "limit is 16384";
            VERIFY_REFUSED(named(with_arg(opened_case("moe-ep2"), name, INT32_MAX), "hf"), name, limit);
        }
        const Checkpoint deep =
            with_config_edit("hf-llama", R"("num_hidden_layers": )", R"("num_hidden_layers": 99999)");
        VERIFY_REFUSED(named(deep, "megatron"), "config.json", "num_hidden_layers", "limit");
        const Checkpoint coarse = with_arg(opened_case("vocab131-tp1"), "make_vocab_size_divisible_by", INT32_MAX);
        VERIFY_REFUSED(padded_for(coarse, 2), "make_vocab_size_divisible_by", "limit");
    }

    void a_setting_that_is_not_finite_is_refused() {
        const Checkpoint model = with_config_edit("hf-llama", R"("rope_theta")", R"("rope_theta": NaN, "was")");
        VERIFY_REFUSED(named(model, "megatron"), "config.json", "rope_theta", "nan");
    }

    void a_token_id_cannot_overflow() {
        const Checkpoint model = with_file(opened_case("vocab131-tp2"), "vocab.json", R"({"a": 9223372036854775807})");
        VERIFY_REFUSED(named(model, "hf"), "vocab.json", "overflows");
    }

    void vast_rotary_rows_are_refused() {
        const std::string config = R"({"model_type": "llama", "num_attention_heads": 2, "head_dim": 549755813888})";
        Checkpoint model;
        for (const char part : {'q', 'k', 'v'}) {
            model.tensors.push_back(
                broadcast_tensor(fmt::format("model.layers.0.self_attn.{}_proj.weight", part), {vast, 1}));
        }
        VERIFY_REFUSED(named(with_file(model, "config.json", config), "torchtitan"), "wq", "rotary rows");
    }

    void a_scalar_is_no_vocabulary() {
        const Checkpoint model = with_shape(opened_case("vocab131-tp1"), "output_layer.weight", {});
        VERIFY_REFUSED(recipes::edit_as_hf(Model::of(model), std::identity()), "output_layer.weight", "scalar");
        const TemporaryFolder folder;
        VERIFY_REFUSED(write(model, "megatron-legacy", folder / "out"), "output_layer.weight");
    }

    void a_recipe_cannot_use_an_index_twice() {
        VERIFY_REFUSED(recipes::Recipe::parse(R"({"rules": [{"native": "w", "hf": "w.{n}.{n}"}]})", "own.json"),
                       "own.json", "{n}", "only once");
    }

    void layers_that_all_differ_do_not_square_the_findings() {
        constexpr int layers = 400;
        Names names{"model.embed_tokens.weight"};
        for (int i = 0; i < layers; ++i) names.push_back(fmt::format("model.layers.{0}.own_{0}.weight", i));
        const Check check = checks::check_config(
            Model::of(with_file(checkpoint_with(names), "config.json", R"({"model_type": "llama"})")));
        QVERIFY(check.status == CheckStatus::fail);
        QVERIFY(check.findings.size() <= 10'000 + layers);
    }

    void a_vast_jax_mesh_is_not_believed() {
        const TemporaryFolder folder;
        const fs::path item = folder.copy(corpus_folder() / "orbax-tunix-4x2/ckpt/3/model_params", "item");
        write_file(item / "_sharding", replaced(read_file(item / "_sharding"), "[4, 2]", "[99999, 99999]"));
        const Checkpoint checkpoint = open_checkpoint(item);
        QVERIFY(checkpoint.damage.empty() && checkpoint.mesh.empty());
        VERIFY_MENTIONS(checkpoint.notices.at(0).text, "_sharding", "[99999, 99999]");
    }

    void orbax_refuses_vast_nesting_and_vast_tensors() {
        const TemporaryFolder folder;
        VERIFY_REFUSED(write(checkpoint_with({"w" + std::string(100'000, '.')}), "tunix", folder / "0"), "nested");
        const Checkpoint large = checkpoint_of({broadcast_tensor("w", {vast, 1 << 20})});
        VERIFY_REFUSED(write(large, "orbax", folder / "out"), "'w'", "limit");
    }

    void a_tracker_counts_only_for_what_it_says() {
        const TemporaryFolder folder;
        fs::create_directories(folder / "run/release");
        fs::create_directories(folder / "run/iter_0000010");
        const auto tracked_by = [&](std::string_view text) {
            write_file(folder / "run" / megatron::tracker_name, text);
            return megatron::tracked_in(folder_store(folder / "run"))->parent().second;
        };
        QCOMPARE(tracked_by("\xef\xbb\xbf 10\r\n"), "iter_0000010");
        QCOMPARE(tracked_by("release\n"), "release");
        QCOMPARE(tracked_by("ten"), "run");
    }
};

SHARDWRIGHT_SUITE(ClaimsTest)

}  // namespace shardwright::test

#include "claims_test.moc"
