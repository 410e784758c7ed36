#include "converters/transforms/optimizer/carry.h"

#include <cmath>
#include <cstring>
#include <map>
#include <set>

#include "converters/api/conversion.h"
#include "core/base/text.h"
#include "core/checkpoint/cast.h"
#include "core/checkpoint/role.h"
#include "core/checkpoint/value_builder.h"
#include "core/checkpoint/value_walk.h"
#include "tests/support/files.h"
#include "tests/support/matrices.h"
#include "tests/support/places.h"
#include "tests/support/program.h"
#include "tests/support/suite.h"

namespace shardwright::test {
namespace {

std::vector<float> floats_in(const Tensor& tensor) {
    const std::string bytes = bytes_of(cast(tensor, DType::float32));
    std::vector<float> values(bytes.size() / sizeof(float));
    std::memcpy(values.data(), bytes.data(), bytes.size());
    return values;
}

Tensor floats_at(const KeyPath& path, const Dims& shape, const std::vector<float>& values) {
    Tensor tensor = tensor_of(array_of(name_of(path), DType::float32, shape, values));
    tensor.path = path;
    return tensor;
}

Checkpoint family_model(const std::string& family) {
    return open_checkpoint(corpus_folder().parent_path() / "families" / family / "hf");
}

/// How a training loop saves `get_state_dict`. Each element's `exp_avg` is twice its weight.
struct Loop {
    KeyPath weights = {{"model"}};
    KeyPath optimizer = {{"optimizer"}};
    bool is_flattened = false;
    /// These have no state, and these no weight decay.
    std::string frozen = {};
    std::string undecayed = {};
    std::function<float(const std::string&)> step = [](const std::string&) { return 7.0F; };

    [[nodiscard]] Checkpoint save(Checkpoint model) const {
        std::array<Names, 2> groups;
        for (const Tensor& weight : std::exchange(model.tensors, {})) {
            KeyPath path = weights;
            path.push_back({weight.name});
            std::vector<float> values = floats_in(weight);
            model.tensors.push_back(floats_at(path, weight.shape, values));
            if (glob_matches(frozen, weight.name)) continue;
            for (float& value : values) value *= 2;
            model.tensors.push_back(floats_at(below({{"state"}, {weight.name}, {"exp_avg"}}), weight.shape, values));
            model.tensors.push_back(floats_at(below({{"state"}, {weight.name}, {"step"}}), {}, {step(weight.name)}));
            groups[glob_matches(undecayed, weight.name) ? 1 : 0].push_back(weight.name);
        }
        for (const std::size_t group : {0U, 1U}) add_group(model, group, groups[group]);
        model.format = "dcp";
        model.files.clear();
        return model;
    }

    [[nodiscard]] KeyPath below(const KeyPath& keys) const {
        KeyPath path = optimizer;
        if (is_flattened) path.push_back({name_of(keys)});
        if (!is_flattened) path.insert(path.end(), keys.begin(), keys.end());
        return path;
    }

    void add_group(Checkpoint& saved, std::size_t group, const Names& names) const {
        if (names.empty()) return;
        const auto add = [&](const Key& owner, const char* key, bool is_list) {
            ValueBuilder builder;
            std::vector<ValueBuilder::Id> texts;
            for (const std::string& name : is_list ? names : Names()) texts.push_back(builder.text(name));
            const ValueBuilder::Id id = is_list ? builder.list(texts) : builder.real(group == 0 ? 0.125 : 0);
            const KeyPath path = below({{"param_groups"}, owner, {key}});
            saved.items.push_back(make_item({name_of(path), path}, std::move(builder).finish(id)));
        };
        for (const std::string& name : is_flattened ? names : Names()) add({name}, "weight_decay", false);
        if (is_flattened) return;
        add({std::to_string(group), true}, "weight_decay", false);
        add({std::to_string(group), true}, "params", true);
    }
};

Checkpoint with_count(Checkpoint saved, const std::string& name, std::int64_t count) {
    ValueBuilder builder;
    const ValueBuilder::Id id = builder.integer(count);
    saved.items.push_back(make_item({name, {}}, std::move(builder).finish(id)));
    return saved;
}

/// What would be written, with the notices of the plan.
Checkpoint converted(Checkpoint source, api::InputRequest input, const Checkpoint* like = nullptr,
                     std::string_view format = "dcp", std::optional<DType> dtype = std::nullopt) {
    ConversionOptions options;
    if (like != nullptr) options.like = std::make_shared<const Checkpoint>(*like);
    const TemporaryFolder folder;
    const Conversion conversion(std::move(source), writable_format(format), folder / "out", options,
                                {std::move(input), dtype});
    Checkpoint result = conversion.source();
    result.notices = conversion.plan().notices;
    return result;
}

std::map<std::string, std::string> plain_values_of(const Checkpoint& checkpoint) {
    std::map<std::string, std::string> values;
    for (const Item& item : checkpoint.items) {
        for_each_leaf(item.name, item.load(), [&](const std::string& name, ValueRef leaf) {
            values[name] = leaf.is(ValueKind::text) ? std::string(leaf.as_string()) : describe(leaf);
        });
    }
    return values;
}

/// Each parameter's weight decay, as its group or its own flattened entry gives it.
std::map<std::string, std::string> decays_in(const Checkpoint& checkpoint, const std::string& root) {
    const std::string start = root + ".param_groups.";
    const auto values = plain_values_of(checkpoint);
    std::map<std::string, std::string> decays;
    for (const auto& [name, value] : values) {
        if (!name.starts_with(start)) continue;
        const std::string owner = name.substr(start.size(), name.rfind('.') - start.size());
        if (const std::size_t at = name.find(".params."); at != std::string::npos) {
            decays[value] = values.at(name.substr(0, at) + ".weight_decay");
        } else if (name.ends_with(".weight_decay") && !parse_integer(owner)) {
            decays[owner] = value;
        }
    }
    return decays;
}

bool is_moment_of(const std::vector<float>& moments, const std::vector<float>& values) {
    const float added = std::round(values[0] - moments[0] / 2);
    return std::ranges::equal(moments, values, [&](float moment, float value) { return moment / 2 + added == value; });
}

/// "" if every weight below `prefix`, and nothing else, has the state that `Loop` gave its elements. A constant that a
/// rule adds to a weight must not show in its moment.
std::string fault_of_state(const Checkpoint& result, const std::string& prefix, const std::string& root) {
    std::size_t weights = 0;
    std::size_t states = 0;
    std::set<const TensorSource*> seen;
    const auto decays = decays_in(result, root);
    for (const Tensor& weight : result.tensors) {
        states += role_of(weight) == Role::optimizer ? 1 : 0;
        if (role_of(weight) != Role::model) continue;
        if (!weight.name.starts_with(prefix)) return weight.name + " is elsewhere";
        const std::string name = weight.name.substr(prefix.size());
        const Tensor* moment = result.find_tensor(fmt::format("{}.state.{}.exp_avg", root, name));
        const Tensor* step = result.find_tensor(fmt::format("{}.state.{}.step", root, name));
        const auto is_twin = [&](const Tensor& other) { return &other != &weight && other.source == weight.source; };
        if (moment == nullptr && std::ranges::any_of(result.tensors, is_twin)) continue;
        if (!seen.insert(weight.source.get()).second) return name + " is tied, and has state twice";
        if (moment == nullptr || moment->shape != weight.shape) return name + " has no moment";
        if (step == nullptr || floats_in(*step) != std::vector{7.0F}) return name + " has no step";
        if (!decays.contains(name)) return name + " is in no group";
        if (!is_moment_of(floats_in(*moment), floats_in(weight))) return name + " has another's moment";
        ++weights;
    }
    return weights > 0 && states == 2 * weights && decays.size() == weights ? "" : "there is state of no weight";
}

Checkpoint megatron_with_masters() {
    return open_checkpoint(corpus_folder() / "megatron-optim-fully-reshardable/ckpt");
}

}  // namespace

class CarryTest : public QObject {
    Q_OBJECT
private slots:
    void state_follows_its_parameter_to_any_names_and_back() {
        const std::vector<std::pair<std::string, Names>> namings{
            {"llama", {"megatron", "torchtitan"}}, {"qwen3", {"megatron", "torchtitan"}}, {"gpt_oss", {"megatron"}},
            {"gemma3_text", {"megatron"}},         {"qwen2_moe", {"megatron"}},           {"qwen3_next", {"megatron"}},
            {"nemotron_h", {"megatron"}}};
        Dice dice(22);
        const auto random_loop = [&] {
            Loop loop{.is_flattened = dice.one_in(2)};
            if (dice.one_in(3)) loop.weights = {{"app"}, {"model"}};
            if (dice.one_in(3)) loop.weights.clear();
            if (dice.one_in(2)) loop.optimizer = {{"app"}, {"optim"}};
            loop.undecayed = dice.one_in(2) ? "*norm.weight" : "";
            return loop;
        };
        for (const auto& [family, names] : namings) {
            for (const std::string& naming : names) {
                const Checkpoint model = family_model(family);
                const Loop loop = random_loop();
                const Checkpoint there = converted(loop.save(model), {.path = {}, .names = naming});
                const std::string where = fmt::format("{} as {}: ", family, naming);
                QCOMPARE(where + fault_of_state(
                                     there, "",
                                     loop.optimizer.size() == 1 || naming != "megatron" ? "optimizer" : "app.optim"),
                         where);
                QVERIFY(find_code(there.notices, "optimizer-names") == nullptr);

                Loop job = random_loop();
                job.undecayed = loop.undecayed;
                const Checkpoint run = job.save(model);
                const Checkpoint back = converted(there, {}, &run);
                const std::string root = name_of(job.optimizer);
                QCOMPARE(where + fault_of_state(back, job.weights.empty() ? "" : name_of(job.weights) + ".", root),
                         where);
                QVERIFY2(decays_in(back, root) == decays_in(run, root), where.c_str());
            }
        }
    }

    void a_constant_that_a_rule_adds_reaches_the_weight_and_not_its_moment() {
        const Checkpoint model = family_model("qwen3_next");
        const Checkpoint result = converted(Loop().save(model), {.path = {}, .names = "megatron"});
        const std::string name = "decoder.layers.0.self_attention.out_norm.weight";
        const std::vector<float> own = floats_in(*model.find_tensor("model.layers.0.linear_attn.norm.weight"));
        QCOMPARE(floats_in(*result.find_tensor(name)).at(0), own.at(0) - 1);
        QCOMPARE(floats_in(*result.find_tensor("optimizer.state." + name + ".exp_avg")).at(0), 2 * own.at(0));
    }

    void state_follows_a_renaming_a_selection_and_the_vocabulary() {
        for (const bool is_flattened : {false, true}) {
            const Checkpoint saved = Loop{.is_flattened = is_flattened}.save(family_model("llama"));
            const std::vector<api::InputRequest> requests{
                {.path = {}, .renaming = {.rules = {R"(^model\.model\.norm=model.model.last)"}}},
                {.path = {}, .renaming = {.rules = {"mlp=ffn"}}},
                {.path = {},
                 .selection = {.exclude = {"model.model.layers.0.*"}},
                 .renaming = {.rules = {R"(layers\.1=layers.0)"}}},
                {.path = {}, .selection = {.exclude = {"*.layers.1.*"}}},
                {.path = {}, .vocab_size = 10}};
            for (const api::InputRequest& request : requests) {
                QCOMPARE(fault_of_state(converted(saved, request), "model.", "optimizer"), "");
            }
            const api::InputRequest both{
                .path = {}, .renaming = {.strip_prefixes = {"model"}, .rules = {"^optimizer=optim", "mlp=f"}}};
            QCOMPARE(fault_of_state(converted(saved, both), "", "optim"), "");
        }
    }

    void state_that_still_fits_keeps_its_very_entries() {
        const Checkpoint saved = with_count(Loop().save(family_model("llama")), "rng.seed", 1);
        const Checkpoint result = converted(
            saved, {.path = {}, .selection = {.exclude = {"rng"}}, .renaming = {.rules = {"^model=net"}}}, &saved);
        for (const Tensor& tensor : saved.tensors) {
            if (role_of(tensor) == Role::optimizer) QVERIFY(result.find_tensor(tensor.name)->source == tensor.source);
        }
        // What is cut out of the state on purpose is not made anew.
        QVERIFY(converted(saved, {.path = {}, .selection = {.include = {"*.layers.0.*"}}}).items.empty());
        QVERIFY(converted(saved, {.path = {}, .selection = {.exclude = {"model"}}})
                    .find_tensor("optimizer.state.model.norm.weight.step"));
    }

    void the_rows_that_an_adapter_adds_start_without_moments() {
        const fs::path folder = corpus_folder().parent_path() / "lora/lora-resized-vocab";
        const Checkpoint saved = Loop{.weights = {}}.save(open_checkpoint(folder / "base"));
        const Checkpoint result = converted(saved, {.path = {}, .adapters = {{folder / "adapter"}}});
        const std::string weight = "model.embed_tokens.weight";
        std::vector<float> wanted = floats_in(*saved.find_tensor("optimizer.state." + weight + ".exp_avg"));
        QVERIFY(std::ssize(wanted) < volume(result.find_tensor(weight)->shape));
        wanted.resize(floats_in(*result.find_tensor(weight)).size());
        QCOMPARE(floats_in(*result.find_tensor("optimizer.state." + weight + ".exp_avg")), wanted);
    }

    void parameters_that_become_one_must_agree() {
        const Checkpoint model = family_model("llama");
        const auto outcome_of = [&](const Loop& loop) {
            return refusal_of([&] { std::ignore = converted(loop.save(model), {.path = {}, .names = "megatron"}); });
        };
        QCOMPARE(outcome_of({.frozen = "*embed_tokens*"}), "(no error)");
        QCOMPARE(outcome_of({.frozen = "*k_proj*"}), "state-cannot-follow");
        QCOMPARE(outcome_of({.undecayed = "*k_proj*"}), "state-lost");
        QCOMPARE(outcome_of({.step = [](const std::string& name) { return name.ends_with("up_proj.weight") ? 6 : 7; }}),
                 "state-lost");
    }

    void factored_state_follows_a_new_name_and_nothing_else() {
        Checkpoint saved = Loop().save(family_model("llama"));
        const std::string start = "optimizer.state.model.layers.0.self_attn.";
        for (Tensor& tensor : saved.tensors) {
            if (tensor.name == start + "q_proj.weight.exp_avg") tensor = floats_at(tensor.path, {2}, {1, 2});
        }
        const Checkpoint renamed =
            converted(saved, {.path = {}, .renaming = {.rules = {R"(^(model\..*)q_proj=\1query)"}}});
        QCOMPARE(floats_in(*renamed.find_tensor(start + "query.weight.exp_avg")), (std::vector{1.0F, 2.0F}));
        VERIFY_REFUSED(converted(saved, {.path = {}, .names = "megatron"}), start + "q_proj.weight.exp_avg",
                       "cannot follow");
    }

    void like_gives_the_roots_of_a_model_of_no_family() {
        const Checkpoint model =
            checkpoint_of({floats_at({{"fc.weight"}}, {1, 2}, {1, 2}), floats_at({{"fc.bias"}}, {1}, {3})});
        const Checkpoint run = with_count(Loop{.optimizer = {{"optim"}}}.save(model), "step", 1);
        const Checkpoint source = with_count(Loop{.weights = {}}.save(model), "global_step", 9);
        const Checkpoint result = converted(source, {}, &run);
        QCOMPARE(fault_of_state(result, "model.", "optim"), "");
        QCOMPARE(plain_values_of(result).at("step"), "9");

        const auto outcome_of = [&](const Loop& from, const Loop& to) {
            const Checkpoint other = to.save(model);
            return refusal_of([&] { std::ignore = converted(from.save(model), {}, &other); });
        };
        QCOMPARE(outcome_of({.weights = {}}, {.undecayed = "*bias"}), "(no error)");
        QCOMPARE(outcome_of({.weights = {}, .undecayed = "*bias"}, {}), "state-lost");
        QCOMPARE(outcome_of({.undecayed = "*bias"}, {}), "state-lost");
        QCOMPARE(outcome_of({.weights = {}, .frozen = "*bias"}, {}), "state-lost");
        QCOMPARE(outcome_of({.weights = {}}, {.frozen = "*bias"}), "state-lost");
    }

    void torchtitans_step_becomes_a_loops_and_comes_back() {
        const fs::path folder = corpus_folder().parent_path() / "trainers/torchtitan-dcp";
        const Checkpoint titan = open_checkpoint(folder / "run");
        const Checkpoint loop = converted(titan, {.path = {}, .names = "hf", .hf_assets = folder / "assets"});
        const auto values = plain_values_of(loop);
        QCOMPARE(values.at("step"), "10");
        QCOMPARE(values.at("lr_scheduler.last_epoch"), "10");
        QCOMPARE(values.at("optimizer.param_groups.0.betas.1"), "0.95");
        QCOMPARE(decays_in(loop, "optimizer").at("model.layers.0.self_attn.k_proj.weight"), "0.1");
        VERIFY_MENTIONS(find_code(loop.notices, "state-without-counterpart")->text, "'dataloader'");

        const Checkpoint back = converted(loop, {}, &titan);
        VERIFY_MENTIONS(find_code(back.notices, "job-has-more")->text, "'dataloader'");
        QCOMPARE(back.tensors.size(), titan.tensors.size());
        for (const Tensor& tensor : titan.tensors) QCOMPARE(bytes_of(*back.find_tensor(tensor.name)), bytes_of(tensor));
        auto wanted = plain_values_of(titan);
        std::erase_if(wanted, [](const auto& value) { return value.first.starts_with("dataloader"); });
        wanted["train_state.ntokens_seen"] = "0";
        QVERIFY(plain_values_of(back) == wanted);
    }

    void a_loops_own_numbers_are_read_or_named() {
        const Checkpoint saved =
            with_count(with_count(Loop().save(family_model("llama")), "iter_num", 9), "data_offset", 4);
        const Checkpoint result = converted(saved, {.path = {}, .names = "torchtitan"});
        QCOMPARE(plain_values_of(result).at("train_state.step"), "9");
        QVERIFY(!plain_values_of(result).contains("data_offset"));
        VERIFY_MENTIONS(find_code(result.notices, "state-without-counterpart")->text, "'data_offset'");
    }

    void another_trainers_files_are_named_and_stay_behind() {
        const fs::path trainers = corpus_folder().parent_path() / "trainers";
        const Checkpoint titan = open_checkpoint(trainers / "torchtitan-dcp/run");
        for (const auto& [trainer, own] :
             {std::pair("olmo-core", "'train/'"), {"accelerate-fsdp", "'random_states_0.pkl'"}}) {
            const Checkpoint result = converted(open_checkpoint(trainers / trainer / "run"),
                                                {.path = {}, .hf_assets = trainers / trainer / "assets"}, &titan);
            VERIFY_MENTIONS(find_code(result.notices, "state-without-counterpart")->text, own);
            QCOMPARE(plain_values_of(result).at("train_state.step"), "10");
            QCOMPARE(plain_values_of(result).at("lr_scheduler.last_epoch"), "10");
            QVERIFY(std::ranges::none_of(result.side_files, is_training_file, &ByteSource::name));
        }
    }

    void float32_takes_megatrons_master_weights() {
        const Checkpoint source = megatron_with_masters();
        const std::string norm = "decoder.final_layernorm.weight";
        const Tensor& master = *source.find_tensor("optimizer.state.param." + norm);
        QVERIFY(floats_in(master) != floats_in(*source.find_tensor(norm)));
        const auto exported = [&](const api::InputRequest& input, DType dtype) {
            return floats_in(*converted(source, input, nullptr, "hf", dtype).find_tensor("model.norm.weight"));
        };
        QCOMPARE(exported({}, DType::float32), floats_in(master));
        QCOMPARE(exported({}, DType::bfloat16), floats_in(*source.find_tensor(norm)));
        QCOMPARE(exported({.path = {}, .selection = {.exclude = {"optimizer"}}}, DType::float32),
                 floats_in(*source.find_tensor(norm)));
        const Checkpoint plain =
            converted(source, {.path = {}, .selection = {.weights_only = true}}, nullptr, "dcp", DType::float32);
        QCOMPARE(floats_in(*plain.find_tensor(norm)), floats_in(master));
    }

    void weights_that_stay_beside_their_masters_are_cast_from_those() {
        const Checkpoint source = megatron_with_masters();
        const std::string name = "embedding.word_embeddings.weight";
        for (const DType dtype : {DType::float32, DType::float16}) {
            const Checkpoint result = converted(source, {}, nullptr, "megatron-dist", dtype);
            QCOMPARE(bytes_of(*result.find_tensor(name)),
                     bytes_of(cast(*source.find_tensor("optimizer.state.param." + name), dtype)));
        }
        const Checkpoint widened = cast(source, DType::float32);
        QCOMPARE(refusal_of([&] { std::ignore = converted(widened, {.path = {}, .names = "hf"}); }), "masters-differ");
    }

    void masters_that_do_not_round_to_the_weights_are_a_harm_data() {
        QTest::addColumn<bool>("is_at_the_end");
        QTest::newRow("in the sample") << false;
        QTest::newRow("beyond it") << true;
    }

    void masters_that_do_not_round_to_the_weights_are_a_harm() {
        QFETCH(bool, is_at_the_end);
        Checkpoint source = megatron_with_masters();
        for (Tensor& tensor : source.tensors) {
            if (tensor.name != "optimizer.state.param.embedding.word_embeddings.weight") continue;
            std::vector<float> values = floats_in(tensor);
            values[is_at_the_end ? 300 : 0] += 1;
            tensor.source = floats_at({{"master"}}, tensor.shape, values).source;
        }
        const TemporaryFolder folder;
        const auto write_with = [&](const Names& allowed) {
            Progress progress;
            std::ignore =
                Conversion(source, writable_format("hf"), folder / "out", {.allow = allowed}, {{}, DType::float32})
                    .run(Engine({}, progress));
        };
        QCOMPARE(refusal_of([&] { write_with({}); }), "masters-differ");
        QVERIFY(!fs::exists(folder / "out"));
        QCOMPARE(refusal_of([&] { write_with({"masters-differ"}); }), "(no error)");
    }

    void float32_takes_the_masters_of_a_zero_save_beside_the_weights() {
        const fs::path run = corpus_folder().parent_path() / "trainers/trainer-deepspeed/run";
        const Checkpoint step = cast(open_checkpoint(run), DType::bfloat16);
        const Checkpoint zero = open_checkpoint(fs::path(step.label) / "global_step10");
        const Checkpoint result = converted(step, {}, nullptr, "hf", DType::float32);
        QVERIFY(floats_in(*step.find_tensor("lm_head.weight")) != floats_in(*zero.find_tensor("lm_head.weight")));
        for (const Tensor& weight : result.tensors) {
            QCOMPARE(bytes_of(weight), bytes_of(*zero.find_tensor(weight.name)));
        }
    }
};

SHARDWRIGHT_SUITE(CarryTest)

}  // namespace shardwright::test

#include "carry_test.moc"
