#include "converters/formats/megatron/chained_optimizers.h"
#include "converters/formats/megatron/flat_buffers.h"
#include "converters/formats/megatron/param_groups.h"
#include "converters/formats/megatron/rank_buffer.h"
#include "converters/formats/megatron/settings.h"
#include "core/checkpoint/cast.h"
#include "core/checkpoint/role.h"
#include "core/checkpoint/tensor_composer.h"
#include "tests/support/checkpoints.h"
#include "tests/support/files.h"
#include "tests/support/places.h"
#include "tests/support/suite.h"

namespace shardwright::test {
namespace {

fs::path optimizer_run(const std::string& name) {
    return corpus_folder().parent_path() / "megatron-optimizers" / name;
}

Checkpoint relaid(Checkpoint source, std::string_view format, const fs::path& target, std::string_view layout = "") {
    ConversionOptions options{.verify = true};
    if (!layout.empty()) options.layout = Layout{Mesh::parse(layout)};
    write(std::move(source), format, target, options);
    return open_checkpoint(target);
}

std::map<std::string, std::string> tensors_in(const Checkpoint& checkpoint) {
    std::map<std::string, std::string> contents;
    for (const Tensor& tensor : checkpoint.tensors) {
        contents[tensor.name] = format_shape(tensor.shape) + bytes_of(tensor);
    }
    return contents;
}

/// For each chained optimizer its step, and what tells its groups apart.
Names groups_told(const Checkpoint& checkpoint) {
    Names told;
    for (const Value& member : megatron::optimizers_in(checkpoint)) {
        told.push_back(fmt::format("step {}", megatron::step_in(member).value_or(-1)));
        for (const optimizer::Values& group : megatron::groups_in(member)) {
            for (const char* key : {"lr", "weight_decay", "wd_mult", "is_expert_parallel", "betas", "params"}) {
                told.push_back(describe(group.find(key)));
            }
        }
    }
    return told;
}

/// Saves one rank's file anew, after `edit`.
void rewrite_rank_file(const fs::path& file, const std::function<void(Tensor&)>& edit) {
    const TemporaryFolder folder;
    Checkpoint saved = open_checkpoint(folder.copy(file, "old.pt"));
    std::ranges::for_each(saved.tensors, edit);
    saved.side_files.clear();
    write(saved, "torch", folder / "new.pt");
    write_file(file, read_file(folder / "new.pt"));
}

}  // namespace

/// The fixtures are Megatron's, and tests/interop has it resume what is written.
class MegatronRankOptimizerTest : public QObject {
    Q_OBJECT

private slots:
    void opens_as_megatron_saves_it_by_parameter() {
        for (const std::string run : {"distributed", "plain"}) {
            const Checkpoint ranks = open_checkpoint(optimizer_run(run + "/ranks"));
            const Checkpoint twin = open_checkpoint(optimizer_run(run + "/twin"));
            QVERIFY(ranks.notices.size() == twin.notices.size());
            QVERIFY(tensors_in(ranks) == tensors_in(twin));
            QCOMPARE(groups_told(ranks), groups_told(twin));
            QCOMPARE(groups_told(ranks).front(), "step 3");
        }
    }

    void goes_through_any_layout_data() {
        QTest::addColumn<QString>("run");
        QTest::addColumn<QString>("there");
        QTest::addColumn<QString>("back");
        QTest::newRow("one rank") << "distributed" << "tp=1" << "pp=2";
        QTest::newRow("cut") << "distributed" << "tp=2,pp=2" << "pp=2";
        QTest::newRow("experts together") << "plain" << "tp=2" << "dp=2,ep=2";
        QTest::newRow("experts apart") << "plain" << "pp=2,dp=4,ep=4" << "dp=2,ep=2";
    }

    void goes_through_any_layout() {
        QFETCH(QString, run);
        QFETCH(QString, there);
        QFETCH(QString, back);
        const TemporaryFolder folder;
        const Checkpoint twin = open_checkpoint(optimizer_run(run.toStdString() + "/twin"));
        const Checkpoint moved = relaid(open_checkpoint(optimizer_run(run.toStdString() + "/ranks")), "megatron-legacy",
                                        folder / "there", there.toStdString());
        const Checkpoint dist = relaid(moved, "megatron-dist", folder / "back", back.toStdString());
        QVERIFY(tensors_in(dist) == tensors_in(twin));
        QCOMPARE(groups_told(dist), groups_told(twin));
    }

    void a_copy_has_the_files_that_megatron_wrote() {
        for (const std::string run : {"distributed", "plain"}) {
            const TemporaryFolder folder;
            const fs::path source = optimizer_run(run + "/ranks");
            std::ignore = relaid(open_checkpoint(source), "megatron-legacy", folder / "copy");
            for (const auto& [name, bytes] : snapshot_of(source)) {
                if (name.find("mp_rank") == std::string::npos) continue;
                QVERIFY2(
                    tensors_in(open_checkpoint(folder / "copy" / name)) == tensors_in(open_checkpoint(source / name)),
                    name.c_str());
            }
        }
    }

    void masters_of_another_step_are_damage() {
        const TemporaryFolder folder;
        const fs::path run = folder.copy(optimizer_run("distributed/ranks"), "run");
        const fs::path file = run / "iter_0000003/mp_rank_00_001/distrib_optim.pt";
        const Checkpoint saved = open_checkpoint(optimizer_run("distributed/ranks") / fs::relative(file, run));
        rewrite_rank_file(file, [&](Tensor& tensor) {
            if (tensor.name.ends_with(".param")) tensor.source = saved.tensors.back().source;
        });
        const Checkpoint mixed = open_checkpoint(run);
        VERIFY_REFUSED(relaid(mixed, "megatron-dist", folder / "out"), "mp_rank_00_001", "master weights");
        std::ignore = relaid(select(mixed, {.weights_only = true}), "megatron-dist", folder / "weights");
    }

    void one_wrong_master_weight_stops_the_conversion() {
        const TemporaryFolder folder;
        const fs::path run = folder.copy(optimizer_run("plain/ranks"), "run");
        rewrite_rank_file(run / "iter_0000003/mp_rank_00_000/model_optim_rng.pt", [](Tensor& tensor) {
            if (tensor.name != "optimizer.0.fp32_from_fp16_params.0.0") return;
            Dice dice(1);
            tensor = overlaid(tensor, tensor_of(random_array(dice, "", DType::float32, {1, 1})), {15, 7});
        });
        QCOMPARE(refusal_of([&] { relaid(open_checkpoint(run), "megatron-dist", folder / "out"); }), "masters-differ");
        QVERIFY(!fs::exists(folder / "out"));
    }

    void what_is_not_proven_keeps_its_layout() {
        const TemporaryFolder folder;
        const fs::path run = folder.copy(optimizer_run("plain/ranks"), "run");
        rewrite_rank_file(run / "iter_0000003/mp_rank_00_001/model_optim_rng.pt", [](Tensor& tensor) {
            if (tensor.name == "optimizer.1.optimizer.state.0.exp_avg") tensor = resized(tensor, 0, 3);
        });
        const Checkpoint ranks = open_checkpoint(run);
        VERIFY_REFUSED(relaid(ranks, "megatron-legacy", folder / "out", "tp=2"), "mp_rank_00_001", "parameter group 2");
        VERIFY_REFUSED(relaid(ranks, "megatron-dist", folder / "out"), "mp_rank_00_001", "parameter group 2");
        QVERIFY(tensors_in(relaid(ranks, "megatron-legacy", folder / "copy")) == tensors_in(ranks));
    }

    void only_rank_files_give_the_order_for_rank_files() {
        const TemporaryFolder folder;
        VERIFY_REFUSED(relaid(open_checkpoint(optimizer_run("distributed/twin")), "megatron-legacy", folder / "out"),
                       "--to megatron-dist");
    }

    void a_new_bucket_starts_without_a_gap() {
        megatron::BufferCursor cursor(100);
        std::vector<std::int64_t> starts;
        for (const std::int64_t size : {10, 50, 10, 10}) starts.push_back(cursor.place(size, false));
        starts.push_back(cursor.place(5, true));
        starts.push_back(cursor.place(5, false));
        QCOMPARE(starts, (std::vector<std::int64_t>{0, 64, 114, 178, 242, 247}));
    }

    void a_bucket_that_starts_with_equal_values_is_not_taken_for_a_gap() {
        Dice dice(2);
        const Tensor first = tensor_of(random_array(dice, "first", DType::float32, {10}));
        const Tensor norm = tensor_of(random_array(dice, "norm", DType::float32, {1}));
        TensorComposer equal(DType::float32, {128});
        for (std::int64_t i = 0; i < 128; ++i) equal.place(norm, Box::whole({1}), {i});
        const Tensor second = std::move(equal).finish({"second", {}});
        Array flat = random_array(dice, "flat", DType::float32, {138});
        flat.bytes = bytes_of(first) + bytes_of(second);
        const std::vector<megatron::RankParameter> parameters{{"second", {{&second, Box::whole({128})}}, {0}},
                                                              {"first", {{&first, Box::whole({10})}}, {1}}};
        const std::vector<megatron::FlatBuffer> buffers{{{tensor_of(flat)}, DType::float32}};
        QCOMPARE(megatron::find_parameters(parameters, buffers).at(0).at(1).start, 10);
    }

    void megatron_fsdp_keeps_its_masters_through_a_cast_and_back() {
        const TemporaryFolder folder;
        const Checkpoint fsdp = open_checkpoint(optimizer_run("fsdp"));
        const ConversionOptions options{.layout = Layout{Mesh::parse("tp=1")}};
        Progress progress;
        std::ignore =
            Conversion(fsdp, writable_format("megatron-dist"), folder / "dist", options, {.dtype = DType::bfloat16})
                .run(Engine({}, progress));
        const Checkpoint dist = open_checkpoint(folder / "dist");
        const std::string name = "decoder.layers.mlp.linear_fc1.weight";
        const auto halves = [&](const std::string& before, const std::string& after) {
            const auto half = [&](const char* which) {
                return bytes_of(
                    *fsdp.find_tensor(before + "module.decoder.layers.0.mlp.linear_fc1.weight_" + which + after));
            };
            return half("w") + half("v");
        };
        QCOMPARE(dist.find_tensor(name)->dtype, DType::bfloat16);
        QVERIFY(bytes_of(*dist.find_tensor("optimizer.state.param." + name)) == halves("model.", ""));
        QVERIFY(bytes_of(*dist.find_tensor("optimizer.state.exp_avg." + name)) ==
                halves("optimizer.state.module.module.", ".exp_avg"));
        QCOMPARE(groups_told(dist).front(), "step 3");

        const Checkpoint back = relaid(dist, "megatron-fsdp", folder / "back", "fsdp=3");
        QVERIFY(std::ranges::includes(tensors_in(back), tensors_in(fsdp)));
        for (const Item& item : fsdp.items) {
            if (!item.name.starts_with("opt")) continue;
            const auto same = std::ranges::find(back.items, item.name, &Item::name);
            QVERIFY2(same != back.items.end(), item.name.c_str());
            QCOMPARE(describe(same->load()), describe(item.load()));
        }
    }

    void megatron_fsdp_takes_experts_on_any_ranks() {
        for (const auto& [layout, is_apart] : {std::pair("dp=4,ep=4", "True"), {"", "True"}, {"fsdp=2", "False"}}) {
            const TemporaryFolder folder;
            const Checkpoint fsdp =
                relaid(open_checkpoint(optimizer_run("plain/ranks")), "megatron-fsdp", folder / "out", layout);
            const auto flag = std::ranges::find_if(fsdp.items, [](const Item& item) {
                return item.name.ends_with("local_experts.3.linear_fc1.weight.is_expert_parallel");
            });
            QVERIFY(flag != fsdp.items.end());
            QCOMPARE(describe(flag->load()), is_apart);
        }
    }

    void a_flattened_save_gets_the_form_that_megatron_loads_today() {
        const TemporaryFolder folder;
        const Checkpoint old = open_checkpoint(corpus_folder() / "megatron-v09-optim-flattened/ckpt");
        const Checkpoint renewed = relaid(old, "megatron-dist", folder / "out", "tp=1");
        const std::string name = "decoder.layers.mlp.linear_fc1.weight";
        QVERIFY(bytes_of(*renewed.find_tensor("optimizer.state.param." + name)) ==
                bytes_of(*old.find_tensor("optimizer.state.fp32_param." + name)));
        QCOMPARE(describe(optimizer::value_at(renewed, "content_metadata.distrib_optim_sharding_type")),
                 "'fully_reshardable'");
    }
};

SHARDWRIGHT_SUITE(MegatronRankOptimizerTest)

}  // namespace shardwright::test

#include "megatron_rank_optimizer_test.moc"
