#include "converters/formats/megatron/buckets.h"

#include <QJsonDocument>

#include "converters/formats/megatron/model_parameters.h"
#include "converters/formats/megatron/settings.h"
#include "core/checkpoint/listing.h"
#include "core/checkpoint/stored_tensor.h"
#include "tests/support/checkpoints.h"
#include "tests/support/files.h"
#include "tests/support/places.h"
#include "tests/support/program.h"
#include "tests/support/suite.h"

namespace shardwright::test {

class BucketsTest : public QObject {
    Q_OBJECT

    static fs::path buckets() { return corpus_folder() / "megatron-optim-dp-reshardable/ckpt"; }
    static fs::path twin() { return corpus_folder() / "megatron-optim-fully-reshardable/ckpt"; }

    static QJsonObject state_of(const fs::path& path) {
        QJsonObject state = fingerprint_of(path);
        for (const QString& name : state.keys()) {
            if (!name.startsWith("optimizer.state.")) state.remove(name);
        }
        return state;
    }

    static QJsonObject optimizer_values_of(const fs::path& path) {
        QJsonObject values = run_cli({"ls", path, "--json"}).json()["values"].toObject();
        for (const QString& name : values.keys()) {
            if (!name.startsWith("optimizer.") && !name.startsWith("content_metadata.")) values.remove(name);
        }
        return values;
    }

    static QString status_of_masters(const Outcome& validation) {
        for (const auto& check : validation.json()["checks"].toArray()) {
            if (check.toObject()["name"] == "masters") return check.toObject()["status"].toString();
        }
        return {};
    }

    /// The corpus's save, with sound checksums and the sign of one master weight changed.
    static void write_with_wrong_master(const fs::path& target, const std::string& rank, std::int64_t element) {
        Checkpoint checkpoint = open_checkpoint(buckets());
        Tensor& bucket = *std::ranges::find_if(checkpoint.tensors, [&](const Tensor& tensor) {
            return tensor.name.ends_with(".param") && tensor.name.find("dp_group_idx_" + rank) != std::string::npos;
        });
        std::string bytes = bytes_of(bucket);
        bytes[4 * element + 3] ^= '\x80';
        const SharedSource file = memory_source(bytes, "bucket", "bucket");
        std::vector<Shard> shards;
        for (const Shard& shard : bucket.source->shards()) {
            shards.push_back({shard.box, file, shard.rank, 4 * shard.box.origin[0], 4 * shard.box.shape[0]});
        }
        bucket.source = std::make_shared<StoredTensor>(bucket.dtype, bucket.shape, shards, locate_bare_shard);
        write(std::move(checkpoint), "megatron-dist", target);
    }

    static Tensor vector_of(const std::string& name, const std::vector<float>& numbers) {
        const std::string bytes(reinterpret_cast<const char*>(numbers.data()), 4 * numbers.size());
        return tensor_of({name, DType::float32, {std::ssize(numbers)}, bytes});
    }

    /// The names that are found in a buffer of the weights `trained`, which are given in the order of registration.
    /// Every norm is all ones.
    static Names found_among(const Names& all, const Names& trained, Dice& dice) {
        std::map<std::string, std::vector<float>> values;
        std::vector<Tensor> weights;
        for (const std::string& name : all) {
            std::vector<float>& numbers = values[name] = std::vector<float>(24, 1);
            if (name.find("norm") == std::string::npos) {
                numbers.resize(dice.between(8, 150));
                for (float& number : numbers) number = static_cast<float>(dice.between(2, 1 << 20));
            }
            weights.push_back(vector_of(name, numbers));
        }
        dice.shuffle(weights);
        std::vector<megatron::RankParameter> parameters;
        parameters.reserve(weights.size());
        for (const Tensor& weight : weights) parameters.push_back({weight.name, {{&weight, Box::whole(weight.shape)}}});
        megatron::give_turns(parameters);

        std::vector<std::vector<float>> flat(1);
        for (auto name = trained.rbegin(); name != trained.rend(); ++name) {
            if (!flat.back().empty() && dice.one_in(3)) flat.emplace_back();
            while (flat.back().size() % 64 != 0) flat.back().push_back(0);
            flat.back().insert(flat.back().end(), values[*name].begin(), values[*name].end());
        }
        megatron::FlatBuffer buffer{{}, DType::float32};
        for (const std::vector<float>& bucket : flat) buffer.buckets.push_back(vector_of("bucket", bucket));
        Names found;
        const auto places = megatron::find_parameters(parameters, {&buffer, 1});
        for (const megatron::FlatPlace& place : places[0]) {
            found.insert(found.begin(), parameters[place.parameter].name);
        }
        return found;
    }

    static Names layers(std::int64_t first, std::int64_t end, bool has_fused_norms) {
        Names keys{"self_attention.linear_qkv.layer_norm_weight",
                   "self_attention.linear_proj.weight",
                   "self_attention.linear_qkv.weight",
                   "self_attention.q_layernorm.weight",
                   "self_attention.k_layernorm.weight",
                   "mlp.linear_fc1.layer_norm_weight",
                   "mlp.linear_fc1.weight",
                   "mlp.linear_fc2.weight"};
        if (has_fused_norms) std::swap(keys[0], keys[1]);
        Names names;
        for (std::int64_t layer = first; layer < end; ++layer) {
            for (const std::string& key : keys) names.push_back(fmt::format("decoder.layers.{}.{}", layer, key));
        }
        return names;
    }

private slots:
    void another_layout_gets_megatrons_own_save_by_parameter() {
        const TemporaryFolder folder;
        for (const char* layout : {"tp=1", "pp=2,dp=3", "tp=2,dp=4"}) {
            VERIFY_STATUS(run_cli({"convert", buckets(), folder / layout, "--layout", layout, "--verify"}), 0);
            QCOMPARE(fingerprint_of(folder / layout), fingerprint_of(twin()));
            QCOMPARE(optimizer_values_of(folder / layout), optimizer_values_of(twin()));
        }
    }

    void untrained_norms_stages_experts_and_mixers_are_mapped() {
        const TemporaryFolder folder;
        for (const std::string name : {"tied", "experts", "mamba"}) {
            const fs::path run = corpus_folder() / "../megatron-buckets" / name;
            const auto wanted = QJsonDocument::fromJson(read_file(run.string() + ".json").c_str()).object();
            QVERIFY(!wanted.isEmpty());
            VERIFY_STATUS(run_cli({"convert", run, folder / name, "--layout", "tp=2"}), 0);
            QCOMPARE(state_of(folder / name), wanted);
            VERIFY_STATUS(run_cli({"stats", run}), 0);
            QCOMPARE(status_of_masters(run_cli({"validate", run, "--json"})), "pass");
        }
    }

    void commands_see_parameters() {
        const TemporaryFolder folder;
        const char* moment = "optimizer.state.exp_avg.decoder.final_layernorm.weight";
        QCOMPARE(tensors_by_name(run_cli({"ls", buckets(), "--json"}).json()).keys(), fingerprint_of(twin()).keys());
        VERIFY_STATUS(run_cli({"diff", buckets(), twin(), "--tensors-only"}), 0);
        VERIFY_MENTIONS(run_cli({"stats", buckets(), "--json"}).out, moment);
        QCOMPARE(run_cli({"show", buckets(), moment, "--json"}).json()["data"],
                 run_cli({"show", twin(), moment, "--json"}).json()["data"]);
        write_file(folder / "listing.json", run_cli({"ls", buckets(), "--json", "--sha256"}).out);
        for (const fs::path& checked : {buckets(), twin()}) {
            for (const fs::path& reference : {buckets(), twin(), folder / "listing.json"}) {
                VERIFY_STATUS(run_cli({"validate", checked, "--against", reference}), 0);
            }
        }
    }

    void a_plain_copy_keeps_the_buckets() {
        const TemporaryFolder folder;
        VERIFY_STATUS(run_cli({"convert", buckets(), folder / "copy", "--to", "dcp"}), 0);
        const Checkpoint copy = open_checkpoint(folder / "copy");
        VERIFY_STATUS(run_cli({"show", buckets(), std::ranges::find_if(copy.tensors, megatron::is_bucket)->name}), 0);
        VERIFY_STATUS(run_cli({"diff", buckets(), folder / "copy", "--tensors-only"}), 0);
        VERIFY_STATUS(run_cli({"validate", folder / "copy", "--against", buckets()}), 0);
    }

    void a_wrong_master_weight_is_found_data() {
        QTest::addColumn<QString>("rank");
        QTest::addColumn<int>("element");
        QTest::addColumn<bool>("is_used");
        QTest::newRow("at opening") << "0" << 64 << true;
        QTest::newRow("while streaming") << "0" << 400 << true;
        QTest::newRow("on another rank") << "1" << 3263 << true;
        QTest::newRow("in the copy of a norm") << "1" << 3 << false;
    }
    void a_wrong_master_weight_is_found() {
        QFETCH(QString, rank);
        QFETCH(int, element);
        QFETCH(bool, is_used);
        const TemporaryFolder folder;
        write_with_wrong_master(folder / "wrong", rank.toStdString(), element);
        const Outcome validation = run_cli({"validate", folder / "wrong", "--json"});
        VERIFY_STATUS(validation, 1);
        QCOMPARE(status_of_masters(validation), "fail");
        if (!is_used) return;
        const Outcome conversion = run_cli({"convert", folder / "wrong", folder / "out", "--layout", "tp=1"});
        VERIFY_STATUS(conversion, 2);
        VERIFY_MENTIONS(conversion.err, "master weight", ".weight'");
        QCOMPARE(names_in(folder.path()), Names{"wrong"});
        VERIFY_STATUS(run_cli({"convert", folder / "wrong", folder / "out", "--layout", "tp=1", "--weights-only"}), 0);
    }

    void what_cannot_be_proven_stays_and_is_named() {
        const Checkpoint saved = open_checkpoint(buckets());
        Checkpoint quantised = saved;
        Checkpoint remainders = saved;
        for (std::size_t i = 0; i < saved.tensors.size(); ++i) {
            if (!megatron::is_bucket(saved.tensors[i])) continue;
            quantised.tensors[i].name.replace(saved.tensors[i].name.find("bfloat16"), 8, "uint8");
            if (saved.tensors[i].name.ends_with(".param")) remainders.tensors[i].dtype = DType::int16;
        }
        Checkpoint interleaved = saved;
        megatron::edit_args(interleaved, {{"moe_mlp_glu_interleave_size", std::int64_t{32}, true}});
        const TemporaryFolder folder;
        for (const auto& row : std::vector<std::pair<Checkpoint, const char*>>{
                 {quantised, "quantised parameters"},
                 {remainders, "int16"},
                 {interleaved, "moe_mlp_glu_interleave_size"},
                 {select(saved, {.exclude = {"*idx_1.gbuf*"}}), "dp_group_idx_1.gbuf_idx_0' are missing"},
                 {select(saved, {.exclude = {"*dp_group_idx_1*"}}), "dp_group_idx_1 should have"}}) {
            Checkpoint mapped = row.first;
            megatron::map_buckets(mapped);
            QVERIFY(megatron::has_buckets(mapped) && mapped.damage.empty());
            VERIFY_REFUSED(write(row.first, "megatron-dist", folder / "out", {.layout = Layout{Mesh::parse("tp=1")}}),
                           row.second, "--weights-only");
        }
    }

    void the_known_order_tells_equal_norms_apart() {
        for (int seed = 0; seed < 40; ++seed) {
            Dice dice(seed);
            const bool has_fused_norms = dice.one_in(2);
            const std::int64_t first = dice.between(0, 3);
            const std::int64_t end = dice.between(first + 1, 4);
            Names all = layers(0, 4, has_fused_norms);
            Names stage = layers(first, end, has_fused_norms);
            all.emplace_back("decoder.final_layernorm.weight");
            if (end == 4) stage.push_back(all.back());
            QCOMPARE(found_among(all, stage, dice), stage);
        }
    }

    void equal_values_that_leave_a_choice_are_refused() {
        Dice dice(1);
        const Names all = layers(0, 2, true);
        Names one_frozen = all;
        std::erase(one_frozen, "decoder.layers.1.self_attention.q_layernorm.weight");
        const Names unknown{"a.weight", "a.norm.weight", "b.weight", "b.norm.weight"};
        QCOMPARE(refusal_of([&] { found_among(all, one_frozen, dice); }), "unproven-state");
        QCOMPARE(refusal_of([&] { found_among(unknown, unknown, dice); }), "unproven-state");
        const Names distinct{"a.weight", "a.norm.weight", "b.weight"};
        QCOMPARE(found_among(distinct, distinct, dice), distinct);
    }
};

SHARDWRIGHT_SUITE(BucketsTest)

}  // namespace shardwright::test

#include "buckets_test.moc"
