#include "converters/transforms/optimizer/megatron_form.h"

#include "converters/api/conversion.h"
#include "converters/formats/megatron/chained_optimizers.h"
#include "converters/formats/megatron/param_groups.h"
#include "core/base/text.h"
#include "core/checkpoint/cast.h"
#include "core/checkpoint/value_builder.h"
#include "tests/support/checkpoints.h"
#include "tests/support/files.h"
#include "tests/support/places.h"
#include "tests/support/program.h"
#include "tests/support/suite.h"

namespace shardwright::test {
namespace {

using optimizer::Values;

fs::path titans_folder() {
    return corpus_folder().parent_path() / "trainers/torchtitan-dcp";
}

/// Step 10 of AdamW with a rate of 0.01 and a decay of 0.1 for every weight.
Checkpoint titans_step() {
    return open_checkpoint(titans_folder() / "run/step-10");
}

/// Iteration 10, with one update at a rate of 0.001, and a decay of 0.01 for all but the norms.
Checkpoint megatrons_step(const std::string& name = "optim-fully-reshardable") {
    return open_checkpoint(corpus_folder() / ("megatron-" + name) / "ckpt");
}

Value real_value(double number) {
    Values values;
    values.set_real("", number);
    return values.find("");
}

Checkpoint with_items(Checkpoint checkpoint, const std::string& pattern, const Value& value) {
    for (Item& item : checkpoint.items) {
        if (glob_matches(pattern, item.name)) item = make_item(item, value);
    }
    return checkpoint;
}

/// `edit` gets the members of the dict that is the item `name`.
Checkpoint with_members(const Checkpoint& checkpoint, const std::string& name,
                        const std::function<void(Values&)>& edit) {
    Values members = Values::of(optimizer::value_at(checkpoint, name));
    edit(members);
    return with_items(checkpoint, name, members.dict());
}

struct Move {
    std::string format = "megatron-dist";
    api::InputRequest input = {};
    std::string layout = {};
    std::optional<DType> dtype = std::nullopt;
    std::shared_ptr<const Checkpoint> like = nullptr;

    /// What would be written, with the notices of the plan.
    [[nodiscard]] Checkpoint of(Checkpoint source) const {
        ConversionOptions options{.like = like};
        if (!layout.empty()) options.layout = Layout{Mesh::parse(layout)};
        const TemporaryFolder folder;
        const Conversion conversion(std::move(source), writable_format(format), folder / "out", options,
                                    {input, dtype});
        Checkpoint result = conversion.source();
        result.notices = conversion.plan().notices;
        return result;
    }
};

Move from_titan() {
    Move move;
    move.input.hf_assets = titans_folder() / "assets";
    return move;
}

Move to_names(const std::string& names) {
    Move move{.format = "dcp"};
    move.input.names = names;
    return move;
}

std::string text_at(const Checkpoint& checkpoint, const std::string& name) {
    return describe(optimizer::value_at(checkpoint, name));
}

std::string job_flags_in(const Checkpoint& checkpoint) {
    std::string texts;
    for (const Diagnostic& notice : checkpoint.notices) texts += notice.code == "job-flags" ? notice.text + "\n" : "";
    return texts;
}

std::string bytes_named(const Checkpoint& checkpoint, const std::string& name) {
    const Tensor* tensor = checkpoint.find_tensor(name);
    if (tensor == nullptr) throw Error(ErrorKind::not_found, "there is no '{}'", name);
    return bytes_of(*tensor);
}

/// The corpus's model with experts, with the optimizer of its dense one.
Checkpoint experts_with_state() {
    Checkpoint checkpoint = megatrons_step("moe-ep2");
    for (const Tensor& weight : std::vector(checkpoint.tensors)) {
        for (const char* kind : {"param", "exp_avg", "exp_avg_sq"}) {
            checkpoint.tensors.emplace_back(cast(weight, DType::float32))
                .rename(fmt::format("optimizer.state.{}.{}", kind, weight.name));
        }
    }
    const Checkpoint dense = megatrons_step();
    checkpoint.items.push_back(make_item({"optimizer", {}}, optimizer::value_at(dense, "optimizer")));
    return with_items(checkpoint, "content_metadata", optimizer::value_at(dense, "content_metadata"));
}

}  // namespace

/// tests/interop/test_resume_across.py has the trainers themselves resume from these routes.
class MegatronFormTest : public QObject {
    Q_OBJECT

private slots:
    void another_trainers_step_becomes_a_numbered_one() {
        const TemporaryFolder folder;
        const Outcome run = run_cli({"convert", titans_folder() / "run", folder / "out", "--to", "megatron-dist",
                                     "--dtype", "bf16", "--hf-assets", titans_folder() / "assets"});
        VERIFY_STATUS(run, 0);
        VERIFY_MENTIONS(run.out + run.err, "--use-distributed-optimizer --lr 0.01 --min-lr 0 --weight-decay 0.1",
                        "--override-opt-param-scheduler", "--override-ckpt-iteration 10", "'dataloader'");
        const Checkpoint source = titans_step();
        const Checkpoint step = open_checkpoint(folder / "out/iter_0000010");
        const std::string down = "decoder.layers.mlp.linear_fc2.weight";
        QCOMPARE(step.find_tensor(down)->dtype, DType::bfloat16);
        QVERIFY(bytes_named(step, "optimizer.state.param." + down) ==
                bytes_named(source, "layers.0.feed_forward.w2.weight"));
        QVERIFY(bytes_named(step, "optimizer.state.exp_avg_sq." + down) ==
                bytes_named(source, "optimizer.state.layers.0.feed_forward.w2.weight.exp_avg_sq"));
        QCOMPARE(text_at(step, "content_metadata.distrib_optim_sharding_type"), "'fully_reshardable'");
        QCOMPARE(text_at(step, "optimizer.optimizer.param_groups.0.step"), "10");
        QCOMPARE(text_at(step, "optimizer.optimizer.param_groups.0.betas"), "(0.9, 0.95)");
        QCOMPARE(text_at(step, "args.no_save_rng"), "True");
        VERIFY_STATUS(run_cli({"validate", folder / "out"}), 0);
    }

    void a_scheduler_that_steps_once_for_each_rank_does_not_set_the_iteration() {
        const fs::path saved = titans_folder().parent_path() / "accelerate-fsdp";
        const TemporaryFolder folder;
        const Outcome run = run_cli(
            {"convert", saved / "run", folder / "out", "--to", "megatron-dist", "--hf-assets", saved / "assets"});
        VERIFY_STATUS(run, 0);
        QCOMPARE(text_at(open_checkpoint(folder / "out"), "iteration"), "10");
    }

    void the_way_back_gives_the_same_state() {
        const Checkpoint source = titans_step();
        const TemporaryFolder folder;
        write(from_titan().of(source), "dcp", folder / "there");
        const Checkpoint back = to_names("torchtitan").of(open_checkpoint(folder / "there"));
        for (const Tensor& tensor : source.tensors) {
            QVERIFY2(bytes_named(back, tensor.name) == bytes_of(tensor), tensor.name.c_str());
        }
        for (const char* key : {"lr", "initial_lr", "betas", "eps", "weight_decay"}) {
            const std::string name = fmt::format("optimizer.param_groups.norm.weight.{}", key);
            QCOMPARE(text_at(back, name), text_at(source, name));
        }
        QCOMPARE(text_at(back, "train_state.step"), "10");
        QCOMPARE(text_at(back, "lr_scheduler.last_epoch"), "10");
    }

    void weight_decay_is_carried_or_refused() {
        const std::string vectors = "optimizer.optimizer.param_groups.1.";
        const Checkpoint all = from_titan().of(titans_step());
        QCOMPARE(text_at(all, vectors + "weight_decay"), "0.1");
        QCOMPARE(text_at(all, vectors + "pre_wd_mult"), "0.0");
        QVERIFY(!optimizer::value_at(all, vectors + "wd_mult"));

        const Checkpoint usual = from_titan().of(with_items(titans_step(), "*norm.weight.weight_decay", real_value(0)));
        QCOMPARE(text_at(usual, vectors + "weight_decay"), "0.0");
        QCOMPARE(text_at(usual, vectors + "wd_mult"), "0.0");

        for (const char* pattern : {"*tok_embeddings.weight.weight_decay", "*ffn_norm.weight.weight_decay"}) {
            QCOMPARE(
                refusal_of([&] { std::ignore = from_titan().of(with_items(titans_step(), pattern, real_value(0))); }),
                "state-lost");
        }
    }

    void what_megatrons_adam_cannot_do_is_refused() {
        Values flags;
        flags.set_boolean("on", true);
        flags.set_boolean("off", false);
        for (const auto& [pattern, value] : {std::pair("*lm_head.weight.lr", real_value(0.5)),
                                             {"*lm_head.weight.eps", real_value(0.5)},
                                             {"*.maximize", flags.find("on")},
                                             {"*.decoupled_weight_decay", flags.find("off")}}) {
            const Checkpoint source = with_items(titans_step(), pattern, value);
            QCOMPARE(refusal_of([&] { std::ignore = from_titan().of(source); }), "state-lost");
        }
        Checkpoint momentum = titans_step();
        std::erase_if(momentum.tensors, [](const Tensor& tensor) { return tensor.name.ends_with("exp_avg_sq"); });
        QCOMPARE(refusal_of([&] { std::ignore = from_titan().of(momentum); }), "state-lost");
    }

    void a_save_of_the_job_gives_the_schedule() {
        const auto job_with = [](double rate) {
            return std::make_shared<const Checkpoint>(
                with_members(megatrons_step(), "opt_param_scheduler", [&](Values& schedule) {
                    schedule.set_real("max_lr", rate);
                    schedule.set_real("min_lr", 0.002);
                    for (const char* key : {"start_wd", "end_wd"}) schedule.set_real(key, 0.1);
                }));
        };
        Move move = from_titan();
        move.layout = "tp=1";
        move.like = job_with(0.01);
        QCOMPARE(text_at(*move.like, "args.global_batch_size"), "2");
        const Checkpoint step = move.of(titans_step());
        QCOMPARE(text_at(step, "opt_param_scheduler.num_steps"), "20");
        QCOMPARE(text_at(step, "args.consumed_train_samples"), "20");
        QCOMPARE(text_at(step, "opt_param_scheduler.lr_decay_steps"), "200");
        QCOMPARE(text_at(step, "optimizer.optimizer.param_groups.0.min_lr"), "0.002");
        QVERIFY(job_flags_in(step).find("--override") == std::string::npos);

        Checkpoint by_hand = titans_step();
        std::erase_if(by_hand.items, [](const Item& item) {
            return item.name.ends_with("initial_lr") || item.name.starts_with("lr_scheduler");
        });
        VERIFY_MENTIONS(job_flags_in(from_titan().of(by_hand)), "--lr-decay-style constant", "records no schedule");
        move.like = job_with(0.02);
        QCOMPARE(text_at(move.of(by_hand), "optimizer.optimizer.param_groups.0.max_lr"), "0.02");

        const Checkpoint other = move.of(titans_step());
        QVERIFY(find_code(other.notices, "job-differs"));
        VERIFY_MENTIONS(job_flags_in(other), "--lr 0.01", "--override-ckpt-iteration 10");
    }

    void megatrons_state_goes_to_a_loop_data() {
        QTest::addColumn<QString>("save");
        QTest::newRow("by parameter") << "optim-fully-reshardable";
        QTest::newRow("in buckets") << "optim-dp-reshardable";
    }

    void megatrons_state_goes_to_a_loop() {
        QFETCH(const QString, save);
        const Checkpoint source = megatrons_step();
        const Checkpoint loop = to_names("hf").of(megatrons_step(save.toStdString()));
        const std::string norm = "decoder.final_layernorm.weight";
        QVERIFY(bytes_named(loop, "model.norm.weight") == bytes_named(source, "optimizer.state.param." + norm));
        QVERIFY(bytes_named(loop, "optimizer.state.model.norm.weight.exp_avg") ==
                bytes_named(source, "optimizer.state.exp_avg." + norm));
        QVERIFY(bytes_named(loop, "lm_head.weight") == bytes_named(loop, "model.embed_tokens.weight"));
        QCOMPARE(text_at(loop, "step"), "10");
        QCOMPARE(text_at(loop, "optimizer.param_groups.0.weight_decay"), "0.01");
        QCOMPARE(text_at(loop, "optimizer.param_groups.1.weight_decay"), "0.0");
        const Value undecayed = optimizer::value_at(loop, "optimizer.param_groups.1.params");
        QCOMPARE(undecayed.size(), 5U);
        for (std::size_t i = 0; i < undecayed.size(); ++i) QVERIFY(undecayed[i].as_string().ends_with("norm.weight"));
        VERIFY_MENTIONS(job_flags_in(loop), "lr_decay_steps=100 ", "lr_decay_style='linear'", "global_batch_size=2");
    }

    void groups_of_other_rules_are_refused_but_give_their_masters() {
        Checkpoint source = megatrons_step();
        const Value saved = optimizer::value_at(source, "optimizer");
        std::vector<Values> groups = megatron::groups_in(saved);
        groups.push_back(groups.front());
        groups.back().set_real("wd_mult", 0.5);
        groups.back().set_real("weight_decay", 0.005);
        source = with_items(source, "optimizer", megatron::with_groups(saved, groups));
        QCOMPARE(refusal_of([&] { std::ignore = to_names("hf").of(source); }), "state-lost");
        const Checkpoint model = Move{.format = "hf", .dtype = DType::float32}.of(source);
        QVERIFY(bytes_named(model, "model.norm.weight") ==
                bytes_named(source, "optimizer.state.param.decoder.final_layernorm.weight"));
    }

    void bridges_rule_for_decay_is_in_its_run_config() {
        Checkpoint source = megatrons_step();
        source.settings = {};
        std::erase_if(source.items, [](const Item& item) { return item.name == "args"; });
        source.side_files.push_back(
            memory_source("optimizer: {apply_wd_to_qk_layernorm: true}\ntrain: {global_batch_size: 8}\n",
                          "run_config.yaml", "config"));
        for (const char* kind : {"", "optimizer.state.exp_avg."}) {
            source.tensors.push_back(
                broadcast_tensor(fmt::format("{}decoder.layers.self_attention.q_layernorm.weight", kind), {2, 4}));
        }
        const optimizer::State state = optimizer::megatron_form.read(Model::of(source));
        QVERIFY(state.parameters.back().name.ends_with("q_layernorm.weight"));
        QCOMPARE(state.groups[state.parameters.back().group].number("weight_decay"), std::optional(0.01));
        QCOMPARE(optimizer::megatrons_batch_size(source), std::optional<std::int64_t>(8));
    }

    void nemo_has_a_list_of_optimizers_and_counters_of_its_own() {
        Checkpoint source = megatrons_step();
        const Value saved = optimizer::value_at(source, "optimizer");
        std::vector<Values> groups = megatron::groups_in(saved);
        for (Values& group : groups) {
            group.set("pre_wd_mult", group.find("wd_mult"));
            group.erase("wd_mult");
        }
        ValueBuilder builder;
        const ValueBuilder::Id root =
            builder.dict({{"optimizer", builder.list({builder.copy(megatron::with_groups(saved, groups))})},
                          {"global_step", builder.integer(7)},
                          {"lr_schedulers", builder.list({builder.dict({{"last_epoch", builder.integer(6)}})})},
                          {"PreTrainingDataModule", builder.dict({{"consumed_samples", builder.integer(56)}})}});
        const Values common = Values::of(std::move(builder).finish(root));
        source.items.clear();
        source.settings = {};
        for (const auto& [name, value] : common.members()) source.items.push_back(make_item({name, {}}, value));

        const optimizer::State state = optimizer::megatron_form.read(Model::of(source));
        QVERIFY(!find_code(state.notices, "state-lost"));
        QVERIFY(state.position.step == 7 && state.position.samples == 56 && state.scheduler.number("last_epoch") == 6);
        for (const optimizer::Parameter& parameter : state.parameters) {
            const bool is_norm = parameter.name.find("norm") != std::string::npos;
            QVERIFY(state.groups[parameter.group].number("weight_decay") == (is_norm ? 0 : 0.01));
        }
    }

    void only_a_save_of_the_loop_tells_how_it_keeps_experts() {
        QCOMPARE(refusal_of([] { std::ignore = to_names("hf").of(experts_with_state()); }), "state-lost");
    }

    void experts_get_an_optimizer_of_their_own_as_the_layout_has_it() {
        const Checkpoint apart = Move{.layout = "ep=2"}.of(experts_with_state());
        QCOMPARE(megatron::optimizers_in(apart).size(), 2U);
        QCOMPARE(text_at(apart, "optimizer.0.optimizer.param_groups.0.is_expert_parallel"), "False");
        QCOMPARE(text_at(apart, "optimizer.1.optimizer.param_groups.0.is_expert_parallel"), "True");
        QCOMPARE(text_at(apart, "optimizer.1.param_state_sharding_type"), "'fully_reshardable'");
        QVERIFY(optimizer::value_at(apart, "optimizer").key(1).is(ValueKind::integer));
        QCOMPARE(optimizer::value_at(apart, "optimizer.1.optimizer.param_groups").size(), 1U);

        QCOMPARE(megatron::optimizers_in(Move{.layout = "tp=2,etp=1"}.of(experts_with_state())).size(), 2U);
        const Checkpoint together = Move{.layout = "tp=2"}.of(apart);
        QCOMPARE(describe(optimizer::value_at(together, "optimizer"), 4000),
                 describe(optimizer::value_at(experts_with_state(), "optimizer"), 4000));
    }

    void older_saves_number_the_tensors_of_a_chain() {
        const Checkpoint source = with_members(experts_with_state(), "content_metadata",
                                               [](Values& metadata) { metadata.erase("chained_optim_avoid_prefix"); });
        const Checkpoint apart = Move{.layout = "ep=2"}.of(source);
        QVERIFY(apart.find_tensor("chained_0.optimizer.state.param.decoder.layers.mlp.router.weight"));
        QVERIFY(
            apart.find_tensor("chained_1.optimizer.state.param.decoder.layers.mlp.experts.experts.linear_fc2.weight"));
        QVERIFY(Move{.layout = "tp=1"}.of(apart).find_tensor("optimizer.state.param.decoder.layers.mlp.router.weight"));
    }
};

SHARDWRIGHT_SUITE(MegatronFormTest)

}  // namespace shardwright::test

#include "megatron_form_test.moc"
