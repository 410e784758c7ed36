#include "converters/formats/megatron/settings.h"
#include "converters/model/layout/saved_layout.h"
#include "tests/support/checkpoints.h"
#include "tests/support/files.h"
#include "tests/support/places.h"
#include "tests/support/suite.h"

namespace shardwright::test {
namespace {

Checkpoint saved(const std::string& name) {
    return open_checkpoint(corpus_folder() / ("megatron-" + name) / "ckpt");
}

/// Writes, verifies and opens again. An empty `layout` is none.
Checkpoint converted(Checkpoint source, std::string_view format, const fs::path& target, std::string_view layout = "") {
    ConversionOptions options{.verify = true};
    if (!layout.empty()) options.layout = Layout{Mesh::parse(layout)};
    write(std::move(source), format, target, options);
    return open_checkpoint(target);
}

std::map<std::string, std::string> contents_of(const Checkpoint& checkpoint) {
    std::map<std::string, std::string> contents;
    for (const Tensor& tensor : checkpoint.tensors) {
        contents[tensor.name] = format_shape(tensor.shape) + bytes_of(tensor);
    }
    return contents;
}

std::string argument(const Checkpoint& checkpoint, std::string_view name) {
    return describe(checkpoint.settings.plain().find(name));
}

Names item_names(const Checkpoint& checkpoint, std::string_view part) {
    Names names;
    for (const Item& item : checkpoint.items) {
        if (item.name.find(part) != std::string::npos) names.push_back(item.name);
    }
    std::ranges::sort(names);
    return names;
}

/// The corpus's four-layer model, with random moments and master weights.
Checkpoint with_optimizer_state() {
    Checkpoint checkpoint = saved("llama-tp2pp2");
    Dice dice(4);
    for (const Tensor& weight : saved("llama-tp2pp2").tensors) {
        for (const std::string state : {"param", "exp_avg", "exp_avg_sq"}) {
            const std::string name = "optimizer.state." + state + "." + weight.name;
            checkpoint.tensors.push_back(scattered(dice, random_array(dice, name, DType::float32, weight.shape)));
            checkpoint.tensors.back().position = 1000 + checkpoint.tensors.size();
        }
    }
    return checkpoint;
}

/// The bytes of each tensor in one file, opened as any torch.save file.
std::map<std::string, std::string> rank_file(const fs::path& root, const std::string& folder) {
    return contents_of(open_checkpoint(root / "iter_0000010" / folder / "model_optim_rng.pt"));
}

}  // namespace

/// tests/interop has Megatron itself load what is written.
class MegatronWritersTest : public QObject {
    Q_OBJECT

private slots:
    void there_and_back_is_bit_exact_with_optimizer_state() {
        const TemporaryFolder folder;
        const Checkpoint start = converted(with_optimizer_state(), "megatron-dist", folder / "start", "tp=2,pp=4");
        const Checkpoint there = converted(start, "megatron-dist", folder / "there", "tp=4,pp=2");
        const Checkpoint back = converted(there, "megatron-dist", folder / "back", "tp=2,pp=4");
        QVERIFY(contents_of(back) == contents_of(with_optimizer_state()));
        QVERIFY(snapshot_of(folder / "back") == snapshot_of(folder / "start"));
        QCOMPARE(layout_text(there.mesh), "tp=4,pp=2");

        const auto moments = there.find_tensor("optimizer.state.exp_avg.decoder.layers.mlp.linear_fc1.weight");
        const auto weights = there.find_tensor("decoder.layers.mlp.linear_fc1.weight")->source->shards();
        QCOMPARE(weights.size(), 4U * 2 * 4);  // Layers, halves and ranks.
        QVERIFY(std::ranges::equal(moments->source->shards(), weights,
                                   [](const Shard& a, const Shard& b) { return a.box == b.box && a.rank == b.rank; }));
    }

    void there_and_back_through_mp_rank_folders_is_bit_exact() {
        const TemporaryFolder folder;
        const Checkpoint start = converted(saved("llama-tp2pp2"), "megatron-legacy", folder / "start", "tp=2,pp=4");
        const Checkpoint there = converted(start, "megatron-legacy", folder / "there", "tp=4,pp=2");
        const Checkpoint back = converted(there, "megatron-legacy", folder / "back", "tp=2,pp=4");
        QVERIFY(contents_of(back) == contents_of(saved("llama-tp2pp2")));
        QVERIFY(snapshot_of(folder / "back") == snapshot_of(folder / "start"));
    }

    void rank_files_hold_what_megatrons_own_do_data() {
        QTest::addColumn<std::string>("name");
        QTest::addColumn<std::string>("layout");
        QTest::newRow("plain") << std::string("llama-legacy-tp2pp2") << std::string("tp=2,pp=2");
        QTest::newRow("tied, with virtual stages") << std::string("tied-legacy-vpp") << std::string("tp=2,pp=2,vpp=2");
    }
    void rank_files_hold_what_megatrons_own_do() {
        QFETCH(std::string, name);
        QFETCH(std::string, layout);
        const TemporaryFolder folder;
        const Checkpoint whole = converted(saved(name), "megatron-dist", folder / "whole", "tp=1");
        converted(whole, "megatron-legacy", folder / "ours", layout);
        const fs::path theirs = corpus_folder() / ("megatron-" + name) / "ckpt";
        QCOMPARE(names_in(folder / "ours/iter_0000010"), names_in(theirs / "iter_0000010"));
        for (const std::string& rank : names_in(theirs / "iter_0000010")) {
            auto wanted = rank_file(theirs, rank);
            std::erase_if(wanted, [](const auto& entry) { return entry.first.starts_with("rng_state"); });
            QVERIFY2(rank_file(folder / "ours", rank) == wanted, rank.c_str());
        }
    }

    void any_layout_keeps_the_weights_and_is_recorded_data() {
        QTest::addColumn<std::string>("name");
        QTest::addColumn<std::string>("layout");
        for (const auto& [name, layout] : {std::pair("llama-tp2pp2", "tp=2,pp=3,layers=1+2+1"),
                                           {"llama-tp2pp2", "pp=2,vpp=2,layers=0+2+1+1"},
                                           {"llama-tp2pp2", "tp=2,cp=2,dp=2,pp=2,order=tp-cp-pp-dp"},
                                           {"tied-tp2pp2", "pp=4"},
                                           {"moe-ep2", "tp=2,dp=4,ep=4"},
                                           {"moe-ep2", "tp=2,pp=2,ep=2,etp=1"},
                                           {"v09-zarr", "pp=2"}}) {
            QTest::newRow(layout) << std::string(name) << std::string(layout);
        }
    }
    void any_layout_keeps_the_weights_and_is_recorded() {
        QFETCH(std::string, name);
        QFETCH(std::string, layout);
        const TemporaryFolder folder;
        for (const char* format : {"megatron-dist", "megatron-legacy"}) {
            const Checkpoint result = converted(saved(name), format, folder / format, layout);
            QCOMPARE(result.format, format);
            QVERIFY(contents_of(result) == contents_of(saved(name)));
            QCOMPARE(saved_mesh(result).value_or(Mesh()).text(), layout);
        }
    }

    void rng_state_lasts_only_as_long_as_the_layout() {
        const TemporaryFolder folder;
        const Checkpoint same = converted(saved("llama-tp2pp2"), "megatron-dist", folder / "same", "tp=2,pp=2");
        QCOMPARE(item_names(same, "rng_state").size(), 4U);
        QCOMPARE(argument(same, "no_save_rng"), "None");
        const Checkpoint other = converted(saved("llama-tp2pp2"), "megatron-dist", folder / "other", "tp=4");
        QCOMPARE(item_names(other, "rng_state"), Names{});
        QCOMPARE(argument(other, "no_save_rng"), "True");

        const Conversion to_dcp(saved("llama-tp2pp2"), writable_format("dcp"), folder / "dcp",
                                {Layout{Mesh::parse("tp=4")}});
        QCOMPARE(item_names(to_dcp.source(), "rng_state"), Names{});
        VERIFY_MENTIONS(to_dcp.plan().omissions.at(0).reason, "old layout", "fresh seeds");
        QCOMPARE(to_dcp.plan().omissions.at(0).names.size(), 4U);

        const Checkpoint legacy = converted(saved("llama-legacy-tp2pp2"), "megatron-legacy", folder / "legacy");
        QCOMPARE(item_names(legacy, "rng_state").size(), 4U);
    }

    void state_of_every_rank_lasts_only_as_long_as_their_number() {
        const TemporaryFolder folder;
        Checkpoint source = saved("llama-tp2pp2");
        for (const char* name :
             {"rng_state/shard_0.0.0_2.2.1", "rerun_state_machine_state/shard_0_4", "rerun_state_machine"}) {
            source.items.push_back(make_item({name, {}}, source.settings.plain().find("seed")));
        }
        QCOMPARE(item_names(converted(source, "megatron-dist", folder / "same", "tp=2,pp=2"), "rerun").size(), 2U);
        const Checkpoint more = converted(source, "megatron-dist", folder / "more", "tp=2,pp=2,dp=2");
        QCOMPARE(item_names(more, "rerun"), Names{});
        QCOMPARE(item_names(more, "rng_state"), item_names(saved("llama-tp2pp2"), "rng_state"));
    }

    void a_run_config_follows_the_layout() {
        const TemporaryFolder folder;
        const fs::path step = folder.copy(corpus_folder() / "megatron-llama-tp2pp2/ckpt/iter_0000010", "step");
        write_file(step / "run_config.yaml",
                   "checkpoint:\n  save_rng: true\nmodel:\n  tensor_model_parallel_size: 2\n");
        converted(open_checkpoint(step), "megatron-dist", folder / "out", "tp=4");
        QCOMPARE(read_file(folder / "out/iter_0000010/run_config.yaml"),
                 "checkpoint:\n  save_rng: false\nmodel:\n  tensor_model_parallel_size: 4\n");
    }

    void unproven_optimizer_buckets_stop_a_change_of_layout() {
        const TemporaryFolder folder;
        const Checkpoint buckets = select(saved("optim-dp-reshardable"), {.exclude = {"*per_bucket_numel*"}});
        for (const char* format : {"megatron-dist", "dcp"}) {
            VERIFY_REFUSED(converted(buckets, format, folder / "no", "tp=4"), "dp_group_idx_0", "--weights-only");
        }
        QCOMPARE(names_in(folder.path()), Names{});
        QVERIFY(contents_of(converted(buckets, "megatron-dist", folder / "dp", "tp=2,dp=4")) == contents_of(buckets));
        const Checkpoint without =
            converted(select(buckets, {.exclude = {"*optimizer.*"}}), "megatron-dist", folder / "tp", "tp=4");
        QCOMPARE(argument(without, "no_save_optim"), "True");
    }

    void weights_alone_become_a_release_with_args() {
        const TemporaryFolder folder;
        const Checkpoint weights = select(saved("optim-dp-reshardable"), {.weights_only = true});
        const Checkpoint result = converted(weights, "megatron-dist", folder / "out", "tp=4");
        QCOMPARE(read_file(folder / "out/latest_checkpointed_iteration.txt"), "release");
        QCOMPARE(argument(result, "hidden_size"), "16");
        QCOMPARE(argument(result, "tensor_model_parallel_size"), "4");
        QCOMPARE(item_names(result, "checkpoint_version").size(), 1U);
    }

    void an_excluded_argument_stays_out() {
        const TemporaryFolder folder;
        const Checkpoint chosen = select(saved("llama-tp2pp2"), {.exclude = {"args.attention_backend"}});
        const Checkpoint result = converted(chosen, "megatron-dist", folder / "out", "tp=1");
        QVERIFY(!result.settings.plain().find("attention_backend"));
        QCOMPARE(argument(result, "hidden_size"), "32");
    }

    void missing_extra_states_are_made_as_megatron_names_them() {
        for (const char* name : {"llama-tp2pp2", "moe-ep2"}) {
            const TemporaryFolder folder;
            const Checkpoint bare = select(saved(name), {.exclude = {"*_extra_state*"}});
            QCOMPARE(item_names(bare, "_extra_state"), Names{});
            const Checkpoint result = converted(bare, "megatron-dist", folder / "out");
            QCOMPARE(item_names(result, "_extra_state"), item_names(saved(name), "_extra_state"));
        }
    }

    void one_ranks_state_dict_is_stacked() {
        const TemporaryFolder folder;
        converted(saved("moe-ep2"), "megatron-legacy", folder / "one", "tp=1");
        const Checkpoint state = open_checkpoint(folder / "one/iter_0000010/mp_rank_00/model_optim_rng.pt");
        QCOMPARE(state.format, "torch");
        QVERIFY(contents_of(converted(state, "megatron-dist", folder / "out", "ep=2")) ==
                contents_of(saved("moe-ep2")));
    }

    void what_megatron_could_not_load_is_refused() {
        const TemporaryFolder folder;
        VERIFY_REFUSED(converted(checkpoint_with({"fc.weight"}), "megatron-dist", folder / "out"), "'fc.weight'",
                       "--recipe");
        VERIFY_REFUSED(converted(saved("llama-tp2pp2"), "megatron-dist", folder / "out", "data=2,model=2"),
                       "no axis 'data'");
        VERIFY_REFUSED(converted(saved("llama-tp2pp2"), "megatron-legacy", folder / "out", "fsdp=2"), "no fsdp");
        Checkpoint mamba = saved("llama-tp2pp2");
        mamba.tensors.push_back(broadcast_tensor("decoder.layers.mixer.in_proj.weight", {4, 8, 8}));
        VERIFY_REFUSED(converted(mamba, "megatron-legacy", folder / "out", "tp=2"), "not known", "mixer.in_proj");
        QCOMPARE(names_in(folder.path()), Names{});
    }

    void a_nemo_step_stays_one_and_its_context_follows() {
        const TemporaryFolder folder;
        const Checkpoint step = open_checkpoint(corpus_folder() / "nemo-lora/merged");
        QCOMPARE(layout_text(step.mesh), "tp=2");
        converted(step, "nemo", folder / "same");
        QVERIFY(snapshot_of(folder / "same/context") == snapshot_of(corpus_folder() / "nemo-lora/merged/context"));

        const Checkpoint result = converted(step, "nemo", folder / "out", "pp=2");
        QCOMPARE(result.format, "nemo");
        QVERIFY(contents_of(result) == contents_of(step));
        QCOMPARE(layout_text(result.mesh), "pp=2");
        const std::string graph = read_file(folder / "out/context/io.json");
        VERIFY_MENTIONS(graph.substr(graph.find("tensor_model_parallel_size"), 60), "\"value\":1}");

        converted(open_checkpoint(corpus_folder() / "nemo-lora/adapter"), "nemo", folder / "adapter");
        QVERIFY(fs::exists(folder / "adapter/weights/adapter_metadata.json"));
        QVERIFY(!open_checkpoint(corpus_folder() / "nemo-v1-tar-dist/model.nemo").is_format_default_target);
    }

    void a_nemo_step_becomes_megatrons_with_args_from_its_context() {
        const TemporaryFolder folder;
        const Checkpoint result =
            converted(open_checkpoint(corpus_folder() / "nemo-lora/merged"), "megatron-dist", folder / "out");
        QVERIFY(result.find_tensor("output_layer.weight") != nullptr);
        QCOMPARE(argument(result, "num_attention_heads"), "4");
        QCOMPARE(argument(result, "swiglu"), "True");
        QCOMPARE(argument(result, "untie_embeddings_and_output_weights"), "True");
    }
};

SHARDWRIGHT_SUITE(MegatronWritersTest)

}  // namespace shardwright::test

#include "megatron_writers_test.moc"
