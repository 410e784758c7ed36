#include "converters/formats/deepspeed/deepspeed.h"

#include <algorithm>

#include "converters/formats/torch/torch.h"
#include "core/checkpoint/listing.h"
#include "core/checkpoint/select.h"
#include "core/checkpoint/value_graph.h"
#include "tests/support/checkpoints.h"
#include "tests/support/files.h"
#include "tests/support/places.h"
#include "tests/support/program.h"
#include "tests/support/suite.h"

/// What the corpus suite does not cover: the ways in, and files that are lost, mixed or of another layout.
namespace shardwright::test {
namespace {

constexpr const char* whole_model = "mp_rank_00_model_states.pt";

fs::path tag_of(const std::string& name) {
    return corpus_folder() / ("deepspeed-" + name) / "run" / (name == "pipeline" ? "global_step0" : "global_step2");
}

std::string optim_file(int rank, std::string_view prefix = "") {
    return fmt::format("{}zero_pp_rank_{}_mp_rank_00_optim_states.pt", prefix, rank);
}

std::string model_file(int rank) {
    return fmt::format("zero_pp_rank_{}_mp_rank_00_model_states.pt", rank);
}

/// A copy of a case's tag, to be spoiled.
struct ZeroSave {
    TemporaryFolder folder;
    fs::path tag;

    explicit ZeroSave(const std::string& name) : tag(folder.copy(tag_of(name), "tag")) {}

    [[nodiscard]] Checkpoint open() const { return open_checkpoint(tag); }

    /// Writes one file again with other entries.
    void edit(const std::string& file, const std::function<void(Checkpoint&)>& change) const {
        Checkpoint content = torch::open_one_file(open_file(tag / file));
        change(content);
        write(content, "torch", folder / "edited.pt");
        fs::rename(folder / "edited.pt", tag / file);
    }

    void drop(const std::string& file, const std::string& name) const {
        edit(file, [&](Checkpoint& content) { content = select(content, {{}, {name}}); });
    }

    void set_integer(const std::string& file, const std::string& name, std::int64_t number) const {
        const auto graph = std::make_shared<ValueGraph>();
        edit(file, [&](Checkpoint& content) {
            Item& item = *std::ranges::find(content.items, name, &Item::name);
            item = make_item(item, graph->at(graph->add_integer(number)));
        });
    }

    /// Puts a float32 tensor of `shape`, with other elements, in the place of the tensor `name`.
    void replace(const std::string& file, const std::string& name, const Dims& shape) const {
        edit(file, [&](Checkpoint& content) {
            Tensor& tensor = *std::ranges::find(content.tensors, name, &Tensor::name);
            tensor = {tensor, DType::float32, shape, broadcast_tensor(name, shape).source, {}};
        });
    }
};

std::string value_in(const Checkpoint& checkpoint, const std::string& name) {
    const Listing listing = list(checkpoint);
    const auto found = std::ranges::find(listing.values, name, &NamedValue::name);
    return found == listing.values.end() ? "(absent)" : describe(found->value);
}

}  // namespace

class DeepSpeedTest : public QObject {
    Q_OBJECT

private slots:
    void any_file_of_a_tag_opens_all_of_it() {
        for (const char* name : {"stage2", "stage3"}) {
            const Names wanted = names_of(open_checkpoint(tag_of(name)));
            for (const std::string& file : names_in(tag_of(name))) {
                const Checkpoint checkpoint = open_checkpoint(tag_of(name) / file);
                QCOMPARE(names_of(checkpoint), wanted);
                QCOMPARE(checkpoint.files.size(), names_in(tag_of(name)).size());
            }
        }
    }

    void the_folder_above_the_tags_is_not_claimed() {
        QVERIFY(!deepspeed::detect(Location::of(tag_of("stage2").parent_path())));
        QVERIFY(!deepspeed::detect(Location::of(tag_of("stage2").parent_path() / "latest")));
    }

    void shards_name_their_rank_and_file() {
        const Checkpoint checkpoint = open_checkpoint(tag_of("11-ranks"));
        QCOMPARE(layout_text(checkpoint.mesh), "dp=11");
        const auto shards = checkpoint.find_tensor("embed.weight")->source->shards();
        QCOMPARE(shards.size(), 11U);
        for (const Shard& shard : shards) {
            QCOMPARE(shard.box, (Box{{shard.rank, 0}, {1, 5}}));
            QCOMPARE(shard.file->name(), optim_file(shard.rank));
        }
    }

    void tied_weights_stay_tied_but_step_counters_are_apart() {
        for (const char* name : {"stage1", "stage3"}) {
            const Checkpoint checkpoint = open_checkpoint(tag_of(name));
            const auto source = [&](const char* tensor) { return checkpoint.find_tensor(tensor)->source; };
            QVERIFY(source("head.weight") == source("embed.weight"));
            QVERIFY(source("optimizer.state.norm.weight.step") != source("optimizer.state.norm.bias.step"));
        }
    }

    void an_alias_that_is_not_recorded_gets_the_master_weight_too() {
        const ZeroSave given("stage2");
        given.drop(whole_model, "shared_params");
        const Checkpoint checkpoint = given.open();
        QCOMPARE(checkpoint.find_tensor("head.weight")->dtype, DType::float32);
        QCOMPARE(bytes_of(*checkpoint.find_tensor("head.weight")), bytes_of(*checkpoint.find_tensor("embed.weight")));
    }

    void frozen_parameters_need_not_be_in_the_state_dict() {
        const ZeroSave given("stage2");
        given.drop(whole_model, "module.frozen.*");
        QCOMPARE(fingerprint_of(given.tag), fingerprint_of(tag_of("stage2")));
    }

    void groups_list_their_parameters_by_name() {
        const Checkpoint checkpoint = open_checkpoint(tag_of("stage3"));
        QCOMPARE(value_in(checkpoint, "optimizer.param_groups.0.params.1"), "'conv.weight'");
        QCOMPARE(value_in(checkpoint, "optimizer.param_groups.1.params.0"), "'gain'");
        QCOMPARE(value_in(checkpoint, "optimizer.loss_scaler.cur_scale"), "1.0");
    }

    void the_weights_alone_are_the_models_state_dict_in_its_order() {
        const Checkpoint weights = select(open_checkpoint(tag_of("stage3")), {{}, {}, true});
        QCOMPARE(names_of(weights), (Names{"gain", "scale", "seen", "embed.weight", "conv.weight", "conv.bias",
                                           "frozen.weight", "frozen.bias", "norm.weight", "norm.bias", "head.weight"}));
    }

    void a_wrong_count_cannot_make_up_ranks() {
        const ZeroSave given("stage1");
        given.set_integer(optim_file(0), "optimizer_state_dict.partition_count", 99'999);
        VERIFY_REFUSED(given.open(), optim_file(0), "99999 ranks", "only");
    }

    void the_kinds_of_state_are_limited() {
        const ZeroSave given("stage1");
        given.edit(optim_file(0), [](Checkpoint& content) {
            Tensor state = *content.find_tensor("optimizer_state_dict.base_optimizer_state.state.0.exp_avg");
            for (int i = 0; i < 64; ++i) {
                state.path.back() = {fmt::format("moment_{}", i)};
                state.name = name_of(state.path);
                content.tensors.push_back(state);
            }
        });
        VERIFY_REFUSED(given.open(), "tag", "more than 64 kinds of state");
    }

    void a_lost_rank_is_named_data() {
        QTest::addColumn<std::string>("name");
        QTest::addColumn<std::string>("file");
        QTest::addColumn<std::string>("lost");
        QTest::addColumn<std::string>("sound");
        const auto row = [](const std::string& name, const std::string& file, const std::string& lost,
                            const std::string& sound) {
            QTest::addRow("%s %s", name.c_str(), file.c_str()) << name << file << lost << sound;
        };
        row("stage1", optim_file(0), "head.weight", "frozen.weight");
        row("stage2", optim_file(2, "bf16_"), "optimizer.state.conv.weight.exp_avg", "embed.weight");
        row("11-ranks", optim_file(10), "embed.weight", "conv.bias");
        row("stage3", model_file(1), "frozen.weight", "embed.weight");
    }
    void a_lost_rank_is_named() {
        QFETCH(std::string, name);
        QFETCH(std::string, file);
        QFETCH(std::string, lost);
        QFETCH(std::string, sound);
        const Checkpoint original = open_checkpoint(tag_of(name));
        for (const std::string cause : {"truncated", "empty", "missing"}) {
            const ZeroSave given(name);
            fs::resize_file(given.tag / file, cause == "truncated" ? 1000 : 0);
            if (cause == "missing") fs::remove(given.tag / file);
            const Checkpoint checkpoint = given.open();
            QCOMPARE(names_of(checkpoint), names_of(original));
            VERIFY_REFUSED(checkpoint.require_sound(), file, cause);
            VERIFY_REFUSED(select(checkpoint, {{lost}, {}}).require_sound(), file, cause);
            VERIFY_REFUSED(bytes_of(*checkpoint.find_tensor(lost)), file, cause);
            QVERIFY(select(checkpoint, {{sound}, {}}).damage.empty());
            QCOMPARE(bytes_of(*checkpoint.find_tensor(sound)), bytes_of(*original.find_tensor(sound)));
        }
    }

    void many_lost_ranks_are_all_named() {
        const ZeroSave given("11-ranks");
        for (const int rank : {1, 2, 3, 7, 10}) fs::remove(given.tag / optim_file(rank));
        VERIFY_REFUSED(given.open().require_sound(), "rank 1,", "rank 2,", "rank 3,", "lost: 7, 10.");
    }

    void a_lost_file_that_holds_no_weight_is_damage_that_the_weights_escape() {
        const ZeroSave given("stage3");
        given.drop(model_file(0), "frozen_param_shapes");
        fs::remove(given.tag / model_file(2));
        VERIFY_REFUSED(given.open().require_sound(), model_file(2), "missing", "--weights-only");
        QVERIFY(select(given.open(), {{}, {}, true}).damage.empty());
    }

    void nothing_is_listed_without_the_file_that_names_the_parameters() {
        for (const auto& [name, file] :
             {std::pair<std::string, std::string>("stage1", whole_model), {"stage3", model_file(0)}}) {
            const ZeroSave given(name);
            fs::remove(given.tag / file);
            VERIFY_REFUSED(given.open(), file, "missing");
        }
    }

    void a_model_file_that_is_left_alone_opens_as_torch_save() {
        const ZeroSave given("stage1");
        for (const int rank : {0, 1}) fs::remove(given.tag / optim_file(rank));
        VERIFY_REFUSED(given.open(), "optim_states", "missing", whole_model);
        QVERIFY(open_checkpoint(given.tag / whole_model).find_tensor("module.embed.weight") != nullptr);

        // That is also all that a run without ZeRO saves.
        given.drop(whole_model, "param_shapes");
        QCOMPARE(given.open().find_tensor("scale")->dtype, DType::bfloat16);
    }

    void files_of_different_saves_are_not_joined() {
        const ZeroSave later("stage1");
        later.replace(optim_file(1), "optimizer_state_dict.base_optimizer_state.state.0.step", {});
        VERIFY_REFUSED(later.open().require_sound(), optim_file(1), "step", "different saves");

        const ZeroSave later_model("stage3");
        later_model.set_integer(model_file(2), "global_steps", 3);
        VERIFY_REFUSED(later_model.open().require_sound(), model_file(2), "global_steps", "different saves");

        const ZeroSave wider("stage3");
        write_file(wider.tag / optim_file(1, "bf16_"), read_file(tag_of("11-ranks") / optim_file(1)));
        VERIFY_REFUSED(wider.open().require_sound(), optim_file(1), "number of ranks");

        const ZeroSave leftover("stage1");
        fs::copy_file(leftover.tag / optim_file(1), leftover.tag / optim_file(2));
        VERIFY_REFUSED(leftover.open(), "2 ranks", optim_file(2));
        fs::rename(leftover.tag / optim_file(2), leftover.tag / optim_file(1, "bf16_"));
        VERIFY_REFUSED(leftover.open(), "with and without 'bf16_'");
    }

    void partitions_must_be_as_long_as_the_parameters_say() {
        // The first group has 55 + 105 elements, so each of the two ranks has 80.
        for (const std::int64_t length : {79, 81}) {
            const ZeroSave given("stage1");
            given.replace(optim_file(1), "optimizer_state_dict.single_partition_of_fp32_groups.0", {length});
            VERIFY_REFUSED(given.open().require_sound(), optim_file(1), "80 elements");
        }
        const ZeroSave fewer("stage3");
        fewer.drop(model_file(0), "param_shapes.2.norm.bias");
        VERIFY_REFUSED(fewer.open(), "more elements than the parameters");

        const ZeroSave shorter("stage3");
        shorter.replace(optim_file(0, "bf16_"), "optimizer_state_dict.fp32_flat_groups.1", {34});
        VERIFY_REFUSED(shorter.open(), optim_file(0), "no room for 'conv.weight'");

        const ZeroSave frozen("stage3");
        frozen.replace(model_file(1), "frozen_param_fragments.frozen.bias", {3});
        VERIFY_REFUSED(frozen.open().require_sound(), model_file(1), "fragment of 'frozen.bias'");
    }

    void an_impossible_number_of_ranks_is_refused_data() {
        QTest::addColumn<qint64>("count");
        QTest::newRow("none") << qint64{0};
        QTest::newRow("huge") << (qint64{1} << 40);
    }
    void an_impossible_number_of_ranks_is_refused() {
        QFETCH(qint64, count);
        const ZeroSave given("stage1");
        for (const int rank : {0, 1}) {
            given.set_integer(optim_file(rank), "optimizer_state_dict.partition_count", count);
        }
        VERIFY_REFUSED(given.open(), optim_file(0), "partition_count");
    }

    void a_changed_bit_fails_the_conversion() {
        const ZeroSave given("stage1");
        const std::string weights = bytes_of(*given.open().find_tensor("conv.weight"));
        flip_bit_within(given.tag / optim_file(1), weights.substr(weights.size() - 16));
        VERIFY_REFUSED(write(given.open(), "dcp", given.folder / "out"), optim_file(1), "CRC");
    }

    void state_that_is_cut_otherwise_is_kept_rank_by_rank() {
        const ZeroSave given("stage1");
        given.replace(optim_file(1), "optimizer_state_dict.base_optimizer_state.state.0.exp_avg", {105});
        const Checkpoint checkpoint = given.open();
        QCOMPARE(checkpoint.find_tensor("optimizer.state.conv.weight.exp_avg"), nullptr);
        QCOMPARE(checkpoint.find_tensor("optimizer.partitions.0.exp_avg.rank_0")->shape, Dims{80});
        QCOMPARE(checkpoint.find_tensor("optimizer.partitions.0.exp_avg.rank_1")->shape, Dims{105});
        VERIFY_MENTIONS(checkpoint.notices.at(0).text, "optimizer.partitions.0.exp_avg");
    }

    void the_weights_are_read_from_files_that_were_stripped_of_the_moments() {
        const ZeroSave given("stage1");
        for (const int rank : {0, 1}) given.drop(optim_file(rank), "optimizer_state_dict.base_optimizer_state");
        QCOMPARE(fingerprint_of(given.tag).value("conv.weight"), fingerprint_of(tag_of("stage1")).value("conv.weight"));
    }

    void what_differs_between_ranks_or_was_not_saved_is_named() {
        const ZeroSave given("stage3");
        given.set_integer(model_file(1), "epoch", 8);
        given.replace(model_file(2), "module.scale", {5});
        given.drop(model_file(0), "frozen_param_shapes");
        const Checkpoint checkpoint = given.open();
        QCOMPARE(omitted_from(checkpoint), (Names{"frozen.weight", "frozen.bias", "scale on other ranks"}));
        QCOMPARE(checkpoint.find_tensor("frozen.weight"), nullptr);
        QCOMPARE(value_in(checkpoint, "epoch.rank_0"), "7");
        QCOMPARE(value_in(checkpoint, "epoch.rank_1"), "8");
        QCOMPARE(value_in(checkpoint, "epoch.rank_2"), "7");
    }

    void another_layout_is_refused_but_its_files_open_alone_data() {
        QTest::addColumn<QString>("sign");
        QTest::addColumn<QString>("reason");
        QTest::newRow("model parallel") << "mp_rank_01_model_states.pt" << "model-parallel";
        QTest::newRow("pipeline") << "layer_01-model_00-model_states.pt" << "pipeline";
        QTest::newRow("sliced experts") << "layer_0_expert_1_mp_rank_01_model_states.pt" << "model-parallel";
        QTest::newRow("NVMe") << "offloaded_tensors/rank0/swapped" << "NVMe";
        QTest::newRow("universal") << "zero/embed.weight/fp32.pt" << "universal";
    }
    void another_layout_is_refused_but_its_files_open_alone() {
        QFETCH(QString, sign);
        QFETCH(QString, reason);
        const ZeroSave given("stage1");
        write_file(given.tag / sign.toStdString(), read_file(given.tag / whole_model));
        if (reason == "universal") {
            for (const int rank : {0, 1}) fs::remove(given.tag / optim_file(rank));
        }
        VERIFY_REFUSED(given.open(), reason.toStdString(), "not merged");
        QCOMPARE(open_checkpoint(given.tag / whole_model).format, "torch");
        QCOMPARE(open_checkpoint(given.tag / sign.toStdString()).format, "torch");
    }

    void one_slice_of_a_model_is_not_taken_for_all_of_it() {
        const ZeroSave sliced("stage1");
        sliced.drop(whole_model, "checkpoint_parallel_dimensions");
        sliced.set_integer(whole_model, "mp_world_size", 2);
        VERIFY_REFUSED(sliced.open(), "model-parallel");
        QCOMPARE(open_checkpoint(sliced.tag / optim_file(0)).format, "torch");

        const ZeroSave staged("pipeline");
        for (const std::string& file : names_in(staged.tag)) {
            QCOMPARE(open_checkpoint(staged.tag / file).format, "torch");
        }
        for (const std::string& file : names_in(staged.tag)) {
            if (file.find("mp_rank_00") == std::string::npos) fs::remove(staged.tag / file);
        }
        VERIFY_REFUSED(staged.open(), "pipeline");
    }
};

SHARDWRIGHT_SUITE(DeepSpeedTest)

}  // namespace shardwright::test

#include "deepspeed_test.moc"
