#include <algorithm>
#include <cstring>
#include <map>

#include "converters/formats/deepspeed/repartition.h"
#include "converters/formats/torch/torch.h"
#include "converters/shardwright.h"
#include "core/checkpoint/cast.h"
#include "core/checkpoint/listing.h"
#include "core/checkpoint/select.h"
#include "core/checkpoint/value_builder.h"
#include "tests/support/checkpoints.h"
#include "tests/support/files.h"
#include "tests/support/places.h"
#include "tests/support/program.h"
#include "tests/support/suite.h"

/// DeepSpeed's experts, and saves that go to other ranks. tests/fixtures/make/make_zero_twins.py tells what is in them.
namespace shardwright::test {
namespace {

fs::path twin(const std::string& name) {
    return corpus_folder() / "../deepspeed" / name / "global_step1";
}

std::string expert_file_name(int layer, int expert) {
    return fmt::format("layer_{}_expert_{}_mp_rank_00_model_states.pt", layer, expert);
}

std::string expert_name(int layer, int expert, std::string_view rest) {
    return fmt::format("moes.{}.deepspeed_moe.experts.deepspeed_experts.{}.{}", layer, expert, rest);
}

std::vector<float> floats_of(const Tensor& tensor) {
    const std::string bytes = bytes_of(cast(tensor, DType::float32));
    std::vector<float> numbers(bytes.size() / sizeof(float));
    std::memcpy(numbers.data(), bytes.data(), bytes.size());
    return numbers;
}

/// Every tensor and value in the files of a tag, each read as a plain torch.save file.
std::map<std::string, std::string> raw_content_of(const fs::path& tag, const Names& ignored) {
    std::map<std::string, std::string> content;
    for (const std::string& file : names_in(tag)) {
        const Listing listing = list(torch::open_one_file(open_file(tag / file)));
        for (const Tensor& tensor : listing.checkpoint.tensors) {
            content[file + " " + tensor.name] =
                fmt::format("{} {} {}", name_of(tensor.dtype), format_shape(tensor.shape), bytes_of(tensor));
        }
        for (const NamedValue& value : listing.values) content[file + " " + value.name] = describe(value.value, 1000);
    }
    std::erase_if(content, [&](const auto& entry) {
        return std::ranges::any_of(ignored,
                                   [&](const auto& key) { return entry.first.find(key) != std::string::npos; });
    });
    return content;
}

ConversionOptions on_ranks_of(const std::string& layout) {
    return {.layout = Layout{Mesh::parse(layout)}, .verify = true};
}

void edit_saved_file(const fs::path& file, const std::function<void(Checkpoint&)>& change) {
    const TemporaryFolder scratch;
    Checkpoint content = torch::open_one_file(open_file(scratch.copy(file, "old.pt")));
    change(content);
    fs::remove(file);
    write(content, "torch", file);
}

void set_saved_value(const fs::path& file, const std::string& name, const std::string& text) {
    edit_saved_file(file, [&](Checkpoint& content) {
        std::erase_if(content.items, [&](const Item& item) { return item.name == name; });
        ValueBuilder builder;
        const ValueBuilder::Id id = builder.text(text);
        content.items.push_back(make_item({name, {}, 1'000'000}, std::move(builder).finish(id)));
    });
}

}  // namespace

class DeepSpeedRanksTest : public QObject {
    Q_OBJECT

private slots:
    void experts_have_the_weights_of_their_files_and_their_own_moments_data() {
        QTest::addColumn<std::string>("name");
        QTest::addColumn<std::string>("layout");
        QTest::newRow("replicated") << std::string("moe-dp4-ep2") << std::string("dp=4,ep=2");
        QTest::newRow("one rank") << std::string("moe-dp1-ep1") << std::string("dp=1");
        QTest::newRow("data first") << std::string("data-first-dp4-ep2") << std::string("dp=4,ep=2");
    }
    void experts_have_the_weights_of_their_files_and_their_own_moments() {
        QFETCH(std::string, name);
        QFETCH(std::string, layout);
        const Checkpoint checkpoint = open_checkpoint(twin(name) / expert_file_name(1, 2));
        QCOMPARE(layout_text(checkpoint.mesh), layout);
        QVERIFY(checkpoint.damage.empty() && checkpoint.notices.empty());
        for (int file = 0; file < 8; ++file) {
            const Checkpoint alone = torch::open_one_file(open_file(twin(name) / expert_file_name(file / 4, file % 4)));
            QCOMPARE(alone.tensors.size(), 3U);
            for (const Tensor& saved : alone.tensors) {
                QCOMPARE(checkpoint.find_tensor(saved.name)->dtype, DType::float32);
                std::vector<float> wanted = floats_of(saved);
                QCOMPARE(floats_of(*checkpoint.find_tensor(saved.name)), wanted);
                if (saved.name.ends_with("shift")) continue;
                for (float& number : wanted) number *= 2;
                QCOMPARE(floats_of(*checkpoint.find_tensor("optimizer.state." + saved.name + ".exp_avg")), wanted);
            }
        }
    }

    void a_layout_for_dcp_knows_the_experts() {
        const TemporaryFolder folder;
        write(open_checkpoint(twin("moe-dp1-ep1")), "dcp", folder / "out", on_ranks_of("ep=4"));
        const Checkpoint written = open_checkpoint(folder / "out");
        for (int expert = 0; expert < 4; ++expert) {
            const std::string moment = "optimizer.state." + expert_name(1, expert, "linear.weight.exp_avg");
            QCOMPARE(written.find_tensor(moment)->source->shards().front().rank, expert);
        }
    }

    void without_zero_each_expert_rank_has_its_optimizer() {
        const TemporaryFolder folder;
        const fs::path tag = folder.copy(twin("no-zero-dp2-ep2"), "tag");
        const Checkpoint checkpoint = open_checkpoint(tag);
        QVERIFY(checkpoint.damage.empty());
        QVERIFY(checkpoint.find_tensor(expert_name(1, 3, "linear.weight")) != nullptr);
        QVERIFY(checkpoint.find_tensor("optimizer.expp_rank_1.state.0.exp_avg") != nullptr);
        QCOMPARE(refusal_of([&] { write(checkpoint, "deepspeed", folder / "out"); }), "not-a-zero-save");

        fs::remove(tag / "expp_rank_1_mp_rank_00_optim_states.pt");
        VERIFY_REFUSED(open_checkpoint(tag).require_sound(), "expp_rank_1", "missing");
        QVERIFY(select(open_checkpoint(tag), {{}, {}, true}).damage.empty());
    }

    void a_lost_expert_is_named() {
        const TemporaryFolder folder;
        const fs::path tag = folder.copy(twin("moe-dp4-ep2"), "tag");
        fs::remove(tag / expert_file_name(1, 3));
        VERIFY_REFUSED(open_checkpoint(tag).require_sound(), expert_file_name(1, 3), "missing");
        QCOMPARE(open_checkpoint(tag).damage.at(0).names, Names{expert_name(1, 3, "shift")});
        fs::copy_file(tag / expert_file_name(1, 2), tag / expert_file_name(1, 3));
        VERIFY_REFUSED(open_checkpoint(tag).require_sound(), expert_file_name(1, 3), "should hold expert 3");

        for (int file = 0; file < 8; ++file) fs::remove(tag / expert_file_name(file / 4, file % 4));
        VERIFY_REFUSED(select(open_checkpoint(tag), {{}, {}, true}).require_sound(), expert_file_name(0, 0));
    }

    void a_lost_rank_takes_only_its_own_experts_along() {
        const TemporaryFolder folder;
        const fs::path tag = folder.copy(twin("moe-dp4-ep2"), "tag");
        fs::remove(tag / "bf16_zero_pp_rank_3_mp_rank_00_optim_states.pt");
        VERIFY_REFUSED(select(open_checkpoint(tag), {{expert_name(1, 3, "*")}, {}}).require_sound(), "rank 3");
        QVERIFY(select(open_checkpoint(tag), {{expert_name(1, 1, "*")}, {}}).damage.empty());
    }

    void experts_of_another_save_are_refused() {
        const TemporaryFolder folder;
        const fs::path tag = folder.copy(corpus_folder() / "deepspeed-stage1/run/global_step2", "tag");
        fs::copy_file(twin("moe-dp4-ep2") / expert_file_name(0, 0), tag / expert_file_name(0, 0));
        VERIFY_REFUSED(open_checkpoint(tag), expert_file_name(0, 0), "no experts");
    }

    void the_files_are_those_that_deepspeed_saves_on_those_ranks_data() {
        QTest::addColumn<std::string>("from");
        QTest::addColumn<std::string>("layout");
        QTest::addColumn<std::string>("to");
        const auto row = [](const std::string& from, const std::string& layout, const std::string& to) {
            QTest::addRow("%s to %s", from.c_str(), layout.c_str()) << from << layout << to;
        };
        row("moe-dp4-ep2", "dp=1,ep=1", "moe-dp1-ep1");
        row("moe-dp1-ep1", "dp=4,ep=2", "moe-dp4-ep2");
        row("data-first-dp4-ep2", "dp=4", "data-first-dp4-ep2");
        row("round-robin-dp2", "dp=3", "round-robin-dp3");
        row("round-robin-dp3", "fsdp=2", "round-robin-dp2");
        row("stage3-dp1", "fsdp=3", "stage3-dp3");
        row("stage3-dp3", "dp=1", "stage3-dp1");
    }
    void the_files_are_those_that_deepspeed_saves_on_those_ranks() {
        QFETCH(std::string, from);
        QFETCH(std::string, layout);
        QFETCH(std::string, to);
        const TemporaryFolder folder;
        const Outcome done = run_cli({"convert", twin(from), folder / "out", "--layout", layout, "--verify"});
        VERIFY_STATUS(done, 0);
        QVERIFY2(done.err.find("warning") == std::string::npos, done.err.c_str());
        QCOMPARE(read_file(folder / "out/latest"), "global_step1");
        // No load reads the first two, and the twins had other batches.
        Names ignored{"buffer_names", "shared_params", "global_samples"};
        // DeepSpeed records this as if the parameters were not dealt out.
        if (from.starts_with("round-robin")) ignored.emplace_back("param_slice_mappings");
        const auto found = raw_content_of(folder / "out/global_step1", ignored);
        const auto wanted = raw_content_of(twin(to), ignored);
        for (const auto& [name, content] : wanted) {
            QVERIFY2(found.contains(name) && found.at(name) == content, name.c_str());
        }
        for (const auto& [name, content] : found) QVERIFY2(wanted.contains(name), name.c_str());
    }

    void large_groups_of_experts_are_split_and_joined_as_deepspeed_does() {
        const auto slots_of = [](const deepspeed::Partitioning& partitioning) {
            Names places;
            for (const auto& slot : partitioning.packing.all_slots()) {
                places.push_back(fmt::format("{} {} {}", slot.name, slot.vector, slot.offset));
            }
            return places;
        };
        const Checkpoint whole = open_checkpoint(twin("moe-dp4-ep2"));
        const Checkpoint parted = open_checkpoint(twin("moe-split-dp1-ep1"));
        for (const auto& [from, to] : {std::pair(&whole, &parted), std::pair(&parted, &whole)}) {
            const deepspeed::Repartition made = deepspeed::repartition(deepspeed::SavedRun(*from), to->mesh, 120);
            QCOMPARE(slots_of(made.partitioning), slots_of(deepspeed::SavedRun(*to).partitioning()));
            QVERIFY(made.is_regrouped);
        }
    }

    void any_number_of_ranks_leads_back_to_the_same_files() {
        for (const char* name : {"stage1", "stage2", "stage3", "bf16-optimizer"}) {
            const fs::path source = corpus_folder() / fmt::format("deepspeed-{}/run/global_step2", name);
            for (const int ranks : {1, 13}) {
                const TemporaryFolder folder;
                const Checkpoint original = open_checkpoint(source);
                write(original, "deepspeed", folder / "there", on_ranks_of(fmt::format("dp={}", ranks)));
                write(open_checkpoint(folder / "there"), "deepspeed", folder / "back",
                      on_ranks_of(layout_text(original.mesh)));
                // The padding of a moment holds whatever the optimizer made of it.
                const Names ignored{"shared_params", "exp_avg"};
                QVERIFY2(raw_content_of(folder / "back/global_step2", ignored) == raw_content_of(source, ignored),
                         name);
                QCOMPARE(fingerprint_of(folder / "back"), fingerprint_of(source));
            }
        }
    }

    void ep_stays_unless_the_layout_names_it_or_has_no_room_for_it() {
        const TemporaryFolder folder;
        const Checkpoint source = open_checkpoint(twin("moe-dp4-ep2"));
        const auto convert = [&](const std::string& layout) {
            const Outcome done = run_cli({"convert", twin("moe-dp4-ep2"), folder / layout, "--layout", layout});
            return std::pair(layout_text(open_checkpoint(folder / layout).mesh),
                             done.err.find("ep_size") != std::string::npos);
        };
        QCOMPARE(convert("dp=6"), std::pair(std::string("dp=6,ep=2"), false));
        QCOMPARE(convert("dp=2,ep=1"), std::pair(std::string("dp=2"), false));
        QCOMPARE(convert("dp=3"), std::pair(std::string("dp=3"), true));
        VERIFY_REFUSED(write(source, "deepspeed", folder / "out", on_ranks_of("ep=3")), "ep=3", "4 experts");
    }

    void only_a_zero_save_as_it_is_can_be_written() {
        const TemporaryFolder folder;
        const auto refusal = [&](const Checkpoint& source, const std::string& layout = "dp=2") {
            return refusal_of([&] { write(source, "deepspeed", folder / "out", on_ranks_of(layout)); });
        };
        const Checkpoint source = open_checkpoint(twin("round-robin-dp3"));
        QCOMPARE(refusal(checkpoint_with({"weight"})), "not-a-zero-save");
        QCOMPARE(refusal(source, "tp=2"), "zero-layout");
        QCOMPARE(refusal(source, "dp=2,ep=2"), "zero-layout");
        QCOMPARE(refusal(select(source, {{}, {}, true})), "zero-save-changed");
        QCOMPARE(refusal(cast(source, DType::bfloat16)), "zero-save-changed");
        for (const std::string name : {"scale", "global_steps", "up.weight"}) {
            Checkpoint renamed = source;
            for (Tensor& tensor : renamed.tensors) tensor.rename(tensor.name == name ? "other" : tensor.name);
            for (Item& item : renamed.items) item.rename(item.name == name ? "other" : item.name);
            QCOMPARE(refusal(renamed), "zero-save-changed");
        }
        QVERIFY(!fs::exists(folder / "out"));
    }

    void a_sub_group_size_that_was_not_saved_is_worked_out_and_named() {
        const TemporaryFolder folder;
        const fs::path tag = folder.copy(twin("stage3-dp3"), "tag");
        for (int rank = 0; rank < 3; ++rank) {
            set_saved_value(tag / fmt::format("zero_pp_rank_{}_mp_rank_00_model_states.pt", rank), "ds_config",
                            "ds.json");
        }
        const Outcome done = run_cli({"convert", tag, folder / "out", "--layout", "dp=2"});
        VERIFY_STATUS(done, 0);
        VERIFY_MENTIONS(done.err, "warning", "sub_group_size is ");
    }

    void what_each_rank_saved_for_itself_is_named() {
        for (const std::string key : {"rng_state", "dataloader"}) {
            const TemporaryFolder folder;
            const fs::path tag = folder.copy(twin("stage3-dp3"), "tag");
            for (int rank = 0; rank < 3; ++rank) {
                set_saved_value(tag / fmt::format("zero_pp_rank_{}_mp_rank_00_model_states.pt", rank), key,
                                std::to_string(rank));
            }
            VERIFY_STATUS(run_cli({"convert", tag, folder / "same", "--verify"}), 0);
            const Outcome done = run_cli({"convert", tag, folder / "out", "--layout", "dp=2", "--verify"});
            VERIFY_STATUS(done, key == "dataloader" ? 2 : 0);
            VERIFY_MENTIONS(done.err, key, "modulo 3", key == "dataloader" ? "--allow state-lost" : "warning");
        }
    }

    void a_changed_bit_in_the_working_weights_fails_the_conversion() {
        const TemporaryFolder folder;
        const fs::path tag = folder.copy(twin("moe-dp4-ep2"), "tag");
        const fs::path file = tag / expert_file_name(0, 1);
        flip_bit_within(file, bytes_of(torch::open_one_file(open_file(file)).tensors.at(1)));
        VERIFY_REFUSED(write(open_checkpoint(tag), "deepspeed", folder / "out"), expert_file_name(0, 1), "CRC");
    }
};

SHARDWRIGHT_SUITE(DeepSpeedRanksTest)

}  // namespace shardwright::test

#include "deepspeed_ranks_test.moc"
