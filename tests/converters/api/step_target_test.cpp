#include <QJsonDocument>

#include "converters/api/step_tree.h"
#include "converters/formats/replicas.h"
#include "converters/formats/torch/rank_writer.h"
#include "converters/model/optimizer_state.h"
#include "core/checkpoint/value_builder.h"
#include "core/write/write_job.h"
#include "tests/converters/trainers/run_folders.h"
#include "tests/support/program.h"

namespace shardwright::test {
namespace {

fs::path real_step(const std::string& trainer) {
    const char* name = trainer.starts_with("verl")         ? "global_step_5"
                       : trainer.starts_with("accelerate") ? "checkpoints/checkpoint_9"
                                                           : "checkpoint-5";
    return trainers_folder() / trainer / "run" / name;
}

Outcome convert_step(const fs::path& source, const fs::path& target, const std::string& to, const std::string& layout,
                     Names words = {}) {
    words.insert(words.begin(), {"convert", source, target, "--to", to, "--verify"});
    if (!layout.empty()) words.insert(words.end(), {"--layout", layout});
    return run_cli(words);
}

QJsonObject json_file_at(const fs::path& file) {
    return QJsonDocument::fromJson(QByteArray::fromStdString(read_file(file))).object();
}

std::int64_t samples_read_in(const fs::path& file) {
    return optimizer::value_at(open_checkpoint(file), "_sampler_iter_state.samples_yielded").as_integer();
}

/// The weights and the optimizer's state, without each rank's generators.
QJsonObject shared_tensors_in(const fs::path& role) {
    QJsonObject tensors = fingerprint_of(role);
    for (const QString& name : tensors.keys()) {
        if (name.startsWith("extra_state.")) tensors.remove(name);
    }
    return tensors;
}

/// The real weights, with an optimizer of the first FSDP's on `ranks`: one flat parameter for the root, and one for the
/// layer. Returns their moments, without padding.
std::vector<std::string> write_flat_role(const fs::path& folder, int ranks) {
    const fs::path real = real_step("verl-sft");
    Checkpoint role = open_checkpoint(real);
    std::erase_if(role.tensors, [](const Tensor& tensor) { return !tensor.name.ends_with("weight"); });
    role.items.clear();
    role.side_files = {memory_source(R"({"FSDP_version": 1})", "fsdp_config.json", "fsdp_config.json")};
    std::array<std::int64_t, 2> sizes{};
    for (Tensor& tensor : role.tensors) {
        tensor.origin = torch::example_share_in(open_file(real / "model_world_size_2_rank_0.pt"));
        sizes[tensor.name.starts_with("model.layers.") ? 1 : 0] += volume(tensor.shape);
    }
    Dice dice(1);
    std::vector<std::string> moments;
    for (const std::int64_t size : sizes) {
        const KeyPath path{{"optimizer"}, {"state"}, Key::of_integer(std::ssize(moments)), {"exp_avg"}};
        const std::int64_t each = (size + ranks - 1) / ranks;
        std::string padded = moments.emplace_back(dice.bytes(4 * size));
        padded.resize(4 * each * ranks);
        for (int rank = 0; rank < ranks; ++rank) {
            Tensor piece = tensor_of({"", DType::float32, {each}, padded.substr(4 * each * rank, 4 * each)});
            piece.path = path;
            name_by_rank(role.tensors.emplace_back(std::move(piece)), rank);
        }
    }
    ValueBuilder builder;
    const auto groups =
        builder.list({builder.dict({{"params", builder.list({builder.integer(0), builder.integer(1)})}})});
    role.items.push_back(
        make_item({"optimizer.param_groups", {{"optimizer"}, {"param_groups"}}}, std::move(builder).finish(groups)));
    role.mesh = {{"fsdp", ranks}};
    const Format rank_files{"", "", false, {}, nullptr, nullptr, torch::make_rank_writer};
    Progress progress;
    std::ignore = WriteJob(std::move(role), rank_files, folder, {}, {}).run(Engine({}, progress));
    return moments;
}

}  // namespace

class StepTargetTest : public QObject {
    Q_OBJECT

private slots:
    void a_step_comes_back_from_the_other_form_data() {
        QTest::addColumn<std::string>("trainer");
        QTest::addColumn<Names>("layouts");
        QTest::addColumn<std::string>("part");
        const auto row = [](const std::string& trainer, const Names& layouts, const std::string& part) {
            QTest::newRow(trainer.c_str()) << trainer << layouts << part;
        };
        row("trainer-plain", {"fsdp=3", "dp=1"}, "optimizer_0/__2_0.distcp");
        row("trainer-fsdp", {"dp=4", "fsdp=2"}, "optimizer.pt");
        row("accelerate-plain", {"fsdp=2", "dp=1"}, "pytorch_model_fsdp_0/__1_0.distcp");
        row("accelerate-fsdp", {"dp=1", "fsdp=2"}, "optimizer.bin");
        row("trainer-fsdp-full", {"fsdp=4", "fsdp=2"}, "pytorch_model_fsdp.bin");
        row("trainer-deepspeed", {"dp=3", "dp=2"}, "global_step5/zero_pp_rank_2_mp_rank_00_optim_states.pt");
        row("trainer-deepspeed-3", {"dp=3", "dp=2"}, "global_step5/zero_pp_rank_2_mp_rank_00_model_states.pt");
    }
    void a_step_comes_back_from_the_other_form() {
        QFETCH(std::string, trainer);
        QFETCH(Names, layouts);
        QFETCH(std::string, part);
        const TemporaryFolder folder;
        // Only a config tells the order of a model file's weights.
        const bool lacks_config = !fs::exists(real_step(trainer) / "config.json");
        const Names assets = lacks_config ? Names{"--hf-assets", trainers_folder() / trainer / "assets"} : Names();
        const Outcome there = convert_step(real_step(trainer), folder / "there", "trainer", layouts[0], assets);
        VERIFY_STATUS(there, 0);
        VERIFY_MENTIONS(there.err, "batch");
        QVERIFY(fs::exists(folder / "there" / part));
        VERIFY_STATUS(run_cli({"validate", folder / "there", "--strict"}), 0);
        VERIFY_STATUS(convert_step(folder / "there", folder / "back", "trainer", layouts[1]), 0);
        if (lacks_config) fs::remove(folder / "back/config.json");
        VERIFY_STATUS(run_cli({"diff", real_step(trainer), folder / "back"}), 0);
    }

    void a_container_becomes_the_step_again_data() {
        QTest::addColumn<std::string>("trainer");
        QTest::addColumn<Names>("options");
        QTest::newRow("plain") << std::string("trainer-plain") << Names{"--to", "dcp"};
        QTest::newRow("sharded") << std::string("trainer-fsdp") << Names{"--to", "hdf5"};
    }
    void a_container_becomes_the_step_again() {
        QFETCH(std::string, trainer);
        QFETCH(Names, options);
        const TemporaryFolder folder;
        options.insert(options.begin(), {"convert", real_step(trainer), folder / "container/"});
        VERIFY_STATUS(run_cli(options), 0);
        const Outcome back = convert_step(folder / "container", folder / "back", "trainer", "");
        VERIFY_STATUS(back, 0);
        QCOMPARE(back.err, "");
        VERIFY_STATUS(run_cli({"diff", real_step(trainer), folder / "back"}), 0);
    }

    void generators_follow_the_ranks() {
        const TemporaryFolder folder;
        const fs::path step = real_step("trainer-fsdp");
        const Outcome fewer = convert_step(step, folder / "one", "trainer", "fsdp=1", {"--verbose"});
        VERIFY_MENTIONS(fewer.out + fewer.err, "rng_state_1.pth", "2 times what it was");
        QCOMPARE(read_file(folder / "one/rng_state.pth"), read_file(step / "rng_state_0.pth"));
        QVERIFY(!fs::exists(folder / "one/rng_state_1.pth"));
        VERIFY_MENTIONS(convert_step(step, folder / "three", "trainer", "fsdp=3").err, "rng_state_2.pth", "2/3 of");
        QCOMPARE(convert_step(step, folder / "two", "trainer", "fsdp=2").err, "");
    }

    void numbers_need_no_names_to_stay_numbers() {
        const TemporaryFolder folder;
        const fs::path step = folder.copy(real_step("trainer-plain"), "checkpoint-5");
        write_file(step / "config.json", R"({"model_type": "of_our_own"})");
        VERIFY_STATUS(convert_step(step, folder / "ddp", "trainer", "dp=4"), 0);
        QCOMPARE(read_file(folder / "ddp/optimizer.pt"), read_file(step / "optimizer.pt"));
        const Outcome refused = convert_step(step, folder / "fsdp", "trainer", "fsdp=4");
        VERIFY_STATUS(refused, 2);
        VERIFY_MENTIONS(refused.err, "number 0 may be", "'lm_head.weight'", "'model.embed_tokens.weight'");
    }

    void a_layout_or_another_step_implies_the_trainer() {
        const TemporaryFolder folder;
        const auto convert = [&](const char* trainer, const char* target, const char* option,
                                 const std::string& value) {
            return run_cli({"convert", real_step(trainer), folder / target, option, value});
        };
        VERIFY_STATUS(convert("trainer-plain", "ddp", "--layout", "dp=2"), 0);
        QVERIFY(fs::exists(folder / "ddp/rng_state_0.pth"));
        VERIFY_STATUS(convert("verl-sft", "verl", "--layout", "fsdp=4"), 0);
        QVERIFY(fs::exists(folder / "verl/global_step_5/data_3.pt"));
        VERIFY_STATUS(convert("trainer-plain", "fsdp", "--like", real_step("trainer-fsdp")), 0);
        QVERIFY(fs::exists(folder / "fsdp/optimizer_0/__1_0.distcp") && fs::exists(folder / "fsdp/trainer_state.json"));
        VERIFY_STATUS(convert("trainer-fsdp", "plain", "--like", real_step("trainer-plain")), 0);
        QVERIFY(fs::exists(folder / "plain/optimizer.pt"));
        VERIFY_MENTIONS(convert("trainer-deepspeed-3", "zero", "--like", real_step("trainer-fsdp")).err,
                        "cannot get the form");
        VERIFY_MENTIONS(run_cli({"convert", real_step("verl-sft"), folder / "dcp", "--to", "dcp", "--like",
                                 real_step("trainer-fsdp")})
                            .err,
                        "state-lost");
    }

    void only_the_trainers_own_step_is_taken() {
        const TemporaryFolder folder;
        for (const auto& [step, to] : {std::pair("verl-sft", "trainer"), std::pair("trainer-plain", "verl")}) {
            QCOMPARE(refusal_of([&, name = step, format = to] {
                         write(open_checkpoint(real_step(name)), format, folder / "out");
                     }),
                     "not-its-step");
        }
    }

    void verls_actor_and_critic_are_cut_anew_data() {
        QTest::addColumn<std::string>("layout");
        QTest::addColumn<int>("ranks");
        QTest::newRow("one") << std::string("fsdp=1") << 1;
        QTest::newRow("uneven") << std::string("fsdp=5") << 5;
        QTest::newRow("replicas") << std::string("dp=2,fsdp=3") << 6;
    }
    void verls_actor_and_critic_are_cut_anew() {
        QFETCH(std::string, layout);
        QFETCH(int, ranks);
        const TemporaryFolder folder;
        const fs::path source = real_step("verl-ppo");
        const fs::path step = folder / "run/global_step_5";
        VERIFY_STATUS(convert_step(source, folder / "run", "verl", layout), 0);
        QCOMPARE(read_file(folder / "run/latest_checkpointed_iteration.txt"), "5");
        QCOMPARE(read_file(step / "data.pt"), read_file(source / "data.pt"));
        for (const char* role : {"actor", "critic"}) {
            QCOMPARE(shared_tensors_in(step / role), shared_tensors_in(source / role));
            QCOMPARE(std::ssize(names_in(step / role)), 3 * ranks + 2);
            QCOMPARE(json_file_at(step / role / "fsdp_config.json")["world_size"].toInt(), ranks);
            QCOMPARE(snapshot_of(step / role / "huggingface"), snapshot_of(source / role / "huggingface"));
            QCOMPARE(read_file(step / role / fmt::format("extra_state_world_size_{}_rank_0.pt", ranks)),
                     read_file(source / role / "extra_state_world_size_2_rank_0.pt"));
            VERIFY_STATUS(run_cli({"validate", step / role}), 0);
        }
        VERIFY_STATUS(run_cli({"resume", folder / "run"}), 0);
        VERIFY_STATUS(run_cli({"convert", source, folder / "run", "--to", "verl", "--layout", "fsdp=2", "--force"}), 0);
    }

    void verl_takes_a_steps_number_from_its_name() {
        const TemporaryFolder folder;
        VERIFY_STATUS(convert_step(real_step("verl-ppo"), folder / "global_step_6", "verl", "fsdp=1"), 2);
        VERIFY_MENTIONS(convert_step(real_step("verl-ppo"), folder / "global_step_5", "verl", "fsdp=1").err,
                        "resume_from_path");
        QVERIFY(fs::exists(folder / "global_step_5/critic/optim_world_size_1_rank_0.pt"));
    }

    void each_loader_goes_on_from_the_same_sample() {
        const TemporaryFolder folder;
        const fs::path source = real_step("verl-sft");
        VERIFY_STATUS(convert_step(source, folder / "run", "verl", "fsdp=4"), 0);
        QCOMPARE(4 * samples_read_in(folder / "run/global_step_5/data_3.pt"),
                 2 * samples_read_in(source / "data_0.pt"));
        const Outcome refused = convert_step(source, folder / "three", "verl", "fsdp=3");
        VERIFY_STATUS(refused, 2);
        VERIFY_MENTIONS(refused.err, "20 samples", "state-lost");
    }

    void flat_moments_are_padded_for_their_ranks() {
        for (const auto& [from, to] : {std::pair(5, 2), std::pair(2, 7), std::pair(7, 3)}) {
            const TemporaryFolder folder;
            const std::vector<std::string> moments = write_flat_role(folder / "from", from);
            VERIFY_STATUS(convert_step(folder / "from", folder / "to", "verl", fmt::format("fsdp={}", to)), 0);
            const Checkpoint target = open_checkpoint(folder / "to");
            for (std::size_t number = 0; number < moments.size(); ++number) {
                std::string wanted = moments[number];
                while (std::ssize(wanted) % (std::int64_t{4} * to) != 0) wanted += '\0';
                std::string found;
                for (int rank = 0; rank < to; ++rank) {
                    found +=
                        bytes_of(*target.find_tensor(fmt::format("optimizer.state.{}.exp_avg.rank_{}", number, rank)));
                }
                QVERIFY(found == wanted);
            }
        }
    }

    void verls_megatron_step_tells_its_new_layout() {
        const TemporaryFolder folder;
        const fs::path source = real_step("verl-megatron");
        const fs::path actor = folder / "run/global_step_5/actor";
        QCOMPARE(convert_step(source, folder / "run", "verl", "dp=3").err, "");
        QCOMPARE(fingerprint_of(actor / "optimizer/dist_ckpt"), fingerprint_of(source / "actor/optimizer/dist_ckpt"));

        const Outcome anew = convert_step(source, folder / "run", "verl", "tp=2,dp=2", {"--force"});
        VERIFY_STATUS(anew, 0);
        VERIFY_MENTIONS(anew.err, "dist_checkpointing_path");
        QCOMPARE(json_file_at(actor / "transformer_config.json")["tensor_model_parallel_size"].toInt(), 2);
        QCOMPARE(json_file_at(actor / "ckpt_contents.json")["world_size"].toInt(), 4);
        for (const char* part : {"model", "optimizer", "extra"}) {
            const Checkpoint opened = open_checkpoint(actor / part / "dist_ckpt");
            QCOMPARE(optimizer::value_at(opened, "content_metadata.distrib_optim_sharding_type").as_string(),
                     "fully_reshardable");
        }
        VERIFY_STATUS(run_cli({"diff", source, folder / "run", "--tensors-only"}), 0);

        VERIFY_STATUS(run_cli({"convert", source, folder / "plain", "--layout", "cp=2", "--weights-only"}), 0);
        QCOMPARE(json_file_at(folder / "plain/release/transformer_config.json")["context_parallel_size"].toInt(), 2);
    }

    void buckets_are_mapped_beside_hugging_faces_weights() {
        const TemporaryFolder folder;
        const fs::path real = real_step("verl-megatron");
        const fs::path step = folder.copy(real, "global_step_5");
        fs::remove_all(step / "actor/model/dist_ckpt");
        const fs::path assets = trainers_folder() / "verl-megatron/assets";
        VERIFY_STATUS(run_cli({"convert", real, step / "actor/model/huggingface", "--to", "hf", "--hf-assets", assets}),
                      0);
        VERIFY_STATUS(convert_step(step, folder / "ours", "verl", "tp=2"), 0);
        VERIFY_STATUS(convert_step(real, folder / "dist", "verl", "tp=2"), 0);
        const fs::path optimizer = "global_step_5/actor/optimizer/dist_ckpt";
        VERIFY_STATUS(run_cli({"diff", folder / "ours" / optimizer, folder / "dist" / optimizer}), 0);
        QCOMPARE(snapshot_of(folder / "ours/global_step_5/actor/model"), snapshot_of(step / "actor/model"));
    }

    void a_changed_vocabulary_reaches_the_optimizers_file() {
        const TemporaryFolder folder;
        const fs::path step = real_step("trainer-plain");
        VERIFY_STATUS(
            run_cli({"convert", step, folder / "out", "--vocab-size", "12", "--allow", "tokenizer-outgrows-model"}), 0);
        const Checkpoint saved = open_checkpoint(step / "optimizer.pt");
        const Checkpoint written = open_checkpoint(folder / "out/optimizer.pt");
        QCOMPARE(written.tensors.size(), saved.tensors.size());
        for (const Tensor& tensor : saved.tensors) {
            const Tensor& ours = *written.find_tensor(tensor.name);
            QVERIFY(ours.path[1].original.is(ValueKind::integer));
            QCOMPARE(ours.shape, tensor.shape == Dims({16, 8}) ? Dims({12, 8}) : tensor.shape);
            QVERIFY(bytes_of(tensor).starts_with(bytes_of(ours)));
        }
    }
};

SHARDWRIGHT_SUITE(StepTargetTest)

}  // namespace shardwright::test

#include "step_target_test.moc"
