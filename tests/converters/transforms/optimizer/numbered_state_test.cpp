#include "converters/transforms/optimizer/numbered_state.h"

#include <set>

#include "converters/model/optimizer_state.h"
#include "converters/transforms/optimizer/tying.h"
#include "core/checkpoint/value_builder.h"
#include "tests/converters/trainers/run_folders.h"

namespace shardwright::test {
namespace {

using NamedShapes = std::vector<std::pair<std::string, Dims>>;

/// `groups` have the names of their parameters, which the optimizer saves only `with_names`.
Checkpoint numbered_save(const char* format, const NamedShapes& weights, const std::vector<Names>& groups,
                         bool with_names = false) {
    Checkpoint save;
    save.format = format;
    for (const auto& [name, shape] : weights) {
        save.tensors.emplace_back(broadcast_tensor(name, shape)).position = save.tensors.size();
    }
    ValueBuilder builder;
    std::vector<ValueBuilder::Id> made;
    int number = 0;
    for (const Names& group : groups) {
        std::vector<ValueBuilder::Id> numbers;
        std::vector<ValueBuilder::Id> names;
        for (const std::string& name : group) {
            const Dims shape = save.find_tensor(name)->shape;
            save.tensors.push_back(broadcast_tensor(fmt::format("optimizer.state.{}.exp_avg", number), shape));
            numbers.push_back(builder.integer(number++));
            names.push_back(builder.text("_orig_mod." + name));
        }
        std::vector<ValueBuilder::Member> members{{"lr", builder.real(0.5)}, {"params", builder.list(numbers)}};
        if (with_names) members.emplace_back("param_names", builder.list(names));
        made.push_back(builder.dict(members));
    }
    const ValueBuilder::Id list = builder.list(made);
    save.items.push_back(make_item({"optimizer.param_groups", {}}, std::move(builder).finish(list)));
    return save;
}

Checkpoint with_named_state(Checkpoint save) {
    optimizer::open_optimizer_file(save);
    Model model = Model::of(std::move(save));
    optimizer::name_state(model, {{"optimizer"}});
    return model.checkpoint;
}

std::vector<Names> names_in_groups(const Checkpoint& named) {
    const Value groups = optimizer::value_at(named, "optimizer.param_groups");
    std::vector<Names> names(groups.plain().size());
    for (std::size_t group = 0; group < names.size(); ++group) {
        const ValueRef members = groups.plain()[group].plain().find("params");
        for (std::size_t i = 0; i < members.size(); ++i) names[group].emplace_back(members[i].as_string());
    }
    return names;
}

/// Adds to `possible` what each slot is in every assignment that completes `chosen`.
void try_all(std::span<const optimizer::Slot> places, const std::vector<Dims>& shapes, std::vector<std::size_t>& chosen,
             std::vector<std::set<std::size_t>>& possible) {
    const std::size_t i = chosen.size();
    if (i == places.size()) {
        for (std::size_t k = 0; k < i; ++k) possible[k].insert(chosen[k]);
        return;
    }
    for (std::size_t c = i > 0 && places[i - 1].group == places[i].group ? chosen.back() : 0; c < shapes.size(); ++c) {
        if (std::ranges::count(chosen, c) > 0 || places[i].shape.value_or(shapes[c]) != shapes[c]) continue;
        chosen.push_back(c);
        try_all(places, shapes, chosen, possible);
        chosen.pop_back();
    }
}

const NamedShapes two_blocks{{"z.weight", {4, 4}}, {"z.bias", {4}}, {"a.weight", {4, 4}}, {"a.bias", {4}}};

}  // namespace

class NumberedStateTest : public QObject {
    Q_OBJECT

private slots:
    void the_order_of_two_modules_proves_nothing() {
        const NamedShapes weights{{"encoder.weight", {4, 4}}, {"decoder.weight", {4, 4}}};
        Checkpoint save = numbered_save("torch", weights, {{"decoder.weight", "encoder.weight"}});
        for (const char* root : {"encoder", "decoder"}) {
            std::ranges::find(save.tensors, fmt::format("{}.weight", root), &Tensor::name)->path = {{root}, {"weight"}};
        }
        QCOMPARE(refusal_of([&] { std::ignore = with_named_state(save); }), "optimizer-unnamed");
    }

    void the_names_are_those_that_fsdp_saves_data() {
        QTest::addColumn<std::string>("numbered");
        QTest::addColumn<std::string>("named");
        QTest::newRow("Trainer") << std::string("trainer-plain") << std::string("trainer-fsdp");
        QTest::newRow("accelerate") << std::string("accelerate-plain") << std::string("accelerate-fsdp");
        QTest::newRow("verl") << std::string("verl-sft") << std::string("accelerate-fsdp");
    }
    void the_names_are_those_that_fsdp_saves() {
        QFETCH(std::string, numbered);
        QFETCH(std::string, named);
        Checkpoint source = open_checkpoint(trainers_folder() / numbered / "run");
        optimizer::open_optimizer_file(source);
        if (numbered.starts_with("accelerate")) {
            source.side_files.push_back(open_file(trainers_folder() / numbered / "assets/config.json"));
        }
        Checkpoint ours = with_named_state(source);
        const std::vector<Names> theirs = names_in_groups(open_checkpoint(trainers_folder() / named / "run"));
        QCOMPARE(names_in_groups(ours), theirs);
        QCOMPARE(ours.find_tensor("optimizer.state." + theirs[0][3] + ".exp_avg")->source,
                 source.find_tensor("optimizer.state.3.exp_avg")->source);

        optimizer::number_state(ours, {{"optimizer"}});
        for (const Tensor& tensor : source.tensors) QCOMPARE(ours.find_tensor(tensor.name)->source, tensor.source);
        QVERIFY(ours.find_tensor("optimizer.state.3.exp_avg")->path[2].original.is(ValueKind::integer));
    }

    void a_state_dict_tells_the_order() {
        const std::vector<Names> groups{{"z.weight", "a.weight"}, {"z.bias", "a.bias"}};
        QCOMPARE(names_in_groups(with_named_state(numbered_save("torch", two_blocks, groups))), groups);
    }

    void saved_names_decide_whatever_the_order() {
        const std::vector<Names> groups{{"a.weight", "z.weight"}, {"a.bias"}};
        QCOMPARE(names_in_groups(with_named_state(numbered_save("torch", two_blocks, groups, true))), groups);
    }

    void shapes_that_differ_need_no_order() {
        const NamedShapes weights{{"a", {2}}, {"b", {3}}, {"c", {4}}};
        const std::vector<Names> groups{{"c", "a"}};
        QCOMPARE(names_in_groups(with_named_state(numbered_save("safetensors", weights, groups))), groups);
    }

    void what_could_be_swapped_is_refused() {
        const std::vector<Names> all{{"z.weight", "z.bias", "a.weight", "a.bias"}};
        NamedShapes sorted = two_blocks;
        std::ranges::sort(sorted);
        for (const Checkpoint& save :
             {numbered_save("safetensors", two_blocks, all), numbered_save("torch", sorted, all),
              numbered_save("torch", two_blocks, {{"a.weight", "a.bias"}}),
              numbered_save("torch", two_blocks, {{"a.weight"}, {"z.weight"}})}) {
            QCOMPARE(refusal_of([&] { with_named_state(save); }), "optimizer-unnamed");
            VERIFY_REFUSED(with_named_state(save), "'z.weight'", "'a.weight'");
        }
    }

    void trainers_groups_tell_vectors_apart() {
        const NamedShapes weights{{"mixer.dt_bias", {4}}, {"mixer.D", {4}}, {"head.weight", {2, 4}}};
        const std::vector<Names> groups{{"mixer.D", "head.weight"}, {"mixer.dt_bias"}};
        Checkpoint save = numbered_save("torch", weights, groups);
        QCOMPARE(refusal_of([&] { with_named_state(save); }), "optimizer-unnamed");
        save.side_files.push_back(memory_source("{}", "trainer_state.json", "trainer_state.json"));
        QCOMPARE(names_in_groups(with_named_state(save)), groups);
    }

    void narrowing_rules_out_nothing_that_can_be() {
        Dice dice(22);
        int tied = 0;
        for (int round = 0; round < 500; ++round) {
            optimizer::Candidates candidates;
            for (std::int64_t n = dice.between(1, 6); n > 0; --n) candidates.shapes.push_back({dice.between(1, 3)});
            std::vector<optimizer::Slot> places;
            for (std::int64_t n = dice.between(1, 4), group = 0; n > 0; --n, group += dice.between(0, 1)) {
                places.push_back({n, static_cast<std::size_t>(group)});
                if (!dice.one_in(5)) places.back().shape = dice.pick(candidates.shapes);
            }
            std::vector<std::size_t> chosen;
            std::vector<std::set<std::size_t>> possible(places.size());
            try_all(places, candidates.shapes, chosen, possible);
            const bool has_any = optimizer::narrow(places, candidates);
            QVERIFY(has_any || possible.front().empty());
            const auto is_tied = [](const optimizer::Slot& slot) { return slot.first == slot.last; };
            if (has_any && std::ranges::all_of(places, is_tied)) {
                QVERIFY(!possible.front().empty());
                ++tied;
            }
            for (std::size_t i = 0; i < places.size() && !possible[i].empty(); ++i) {
                QVERIFY(places[i].first <= *possible[i].begin() && *possible[i].rbegin() <= places[i].last);
            }
        }
        QVERIFY(tied > 50);
    }
};

SHARDWRIGHT_SUITE(NumberedStateTest)

}  // namespace shardwright::test

#include "numbered_state_test.moc"
