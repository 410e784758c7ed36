#include "converters/trainers/metrics.h"

#include <re2/re2.h>

#include "converters/containers/python_json.h"
#include "core/checkpoint/value_walk.h"

namespace shardwright::runs {
namespace {

std::optional<double> real_of(ValueRef value) {
    if (value.is(ValueKind::integer)) return static_cast<double>(value.as_integer());
    return value.is(ValueKind::real) ? std::optional(value.as_real()) : std::nullopt;
}

std::optional<double> real_of(const Tensor* tensor) {
    const std::optional<Element> element = only_element(tensor);
    const double* real = element ? std::get_if<double>(&*element) : nullptr;
    return real != nullptr ? std::optional(*real) : std::nullopt;
}

void unless_damaged(const std::function<void()>& read) {
    try {
        read();
    } catch (const Error& error) {
        if (error.kind() == ErrorKind::io || error.ends_the_run()) throw;
    }
}

class MetricsReader {
public:
    /// The Trainer's log has the whole run so far, with training and evaluation in entries of their own.
    void read_log(ValueRef log) {
        for (const char* key : {"loss", "learning_rate", "eval_loss"}) {
            for (std::size_t i = log.is(ValueKind::list) ? log.size() : 0; i-- > 0;) {
                take(key, real_of(log[i].find(key)));
            }
        }
    }

    void read_members(const std::string& name, ValueRef value) {
        for_each_leaf(name, value, [&](const std::string& leaf_name, ValueRef leaf) {
            if (leaf.is(ValueKind::text) && leaf_name.ends_with(".monitor")) {
                monitors_.emplace_back(leaf_name.substr(0, leaf_name.rfind('.')), leaf.as_string());
            } else if (leaf.is(ValueKind::real) || leaf.is(ValueKind::integer)) {
                take(leaf_name, real_of(leaf));
            }
        });
    }

    void read_entries(const Checkpoint& checkpoint) {
        // An item may be a file of its own, so only those are loaded whose names promise something.
        static const RE2 promising(
            R"((.*[./])?(\w*loss|lr|learning_rate|monitor|metrics|param_groups(\.0)?)|)"
            R"(callbacks(\.ModelCheckpoint[^.]*)?|custom_metadata|(.*\.)?optimizer(/shard_\w+)?)");
        monitors_.clear();
        for (const Item& item : checkpoint.items) {
            if (metrics_.learning_rate && item.name.starts_with("opt")) continue;
            if (RE2::FullMatch(item.name, promising)) unless_damaged([&] { read_members(item.name, item.load()); });
        }
        for (const auto& [callback, metric] : monitors_) {
            const Tensor* score = checkpoint.find_tensor(callback + ".current_score");
            unless_damaged([&] { take(metric, real_of(score)); });
        }
        for (const Tensor& tensor : checkpoint.tensors) {
            if (tensor.shape.empty() && is_wanted(tensor.name)) {
                unless_damaged([&] { take(tensor.name, real_of(&tensor)); });
            }
        }
    }

    /// Lightning and NeMo fill a template with metrics: "model--val_loss=2.31-step=99".
    void read_name(const std::string& name) {
        static const RE2 metric(R"((\w*loss)=(\d+(?:\.\d+)?|nan|inf))");
        std::string key;
        if (double number = 0; RE2::PartialMatch(name, metric, &key, &number)) take(key, number);
    }

    [[nodiscard]] const Metrics& metrics() const { return metrics_; }

private:
    [[nodiscard]] static bool is_rate(const std::string& name) {
        static const RE2 rate(R"(((.*\.)?(metrics|hyperparams)\.)?(lr|learning_rate)|.*param_groups\.(.*\.)?lr)");
        return RE2::FullMatch(name, rate);
    }

    /// Not the best so far, nor a setting such as calculate_per_token_loss.
    [[nodiscard]] static bool is_loss(const std::string& name, std::string* key = nullptr) {
        static const RE2 loss(R"((?:(?:.*\.)?(?:metrics|custom_metadata|train_state|state)\.)?)"
                              R"(((?:(?:reduced_)?train|training|val|valid|validation|eval|test)?[_/]?loss(?:_\w+)?))");
        return RE2::FullMatch(name, loss, key) && name.find("scale") == std::string::npos;
    }

    [[nodiscard]] static bool is_wanted(const std::string& name) { return is_rate(name) || is_loss(name); }

    /// The first of each kind counts.
    void take(const std::string& name, std::optional<double> number) {
        if (!number) return;
        if (!metrics_.learning_rate && is_rate(name)) metrics_.learning_rate = number;
        if (std::string key; !metrics_.loss && is_loss(name, &key)) {
            metrics_.loss = number;
            metrics_.loss_name = key;
        }
    }

    Metrics metrics_;
    /// Each of Lightning's callbacks, and the metric that its score is of.
    std::vector<std::pair<std::string, std::string>> monitors_;
};

}  // namespace

Metrics metrics_of(const OpenedStep& step) {
    MetricsReader reader;
    const auto with_json = [&](const char* file, const std::function<void(ValueRef)>& read) {
        if (step.folder.has_file(file)) {
            unless_damaged([&] { read(read_python_json(*step.folder.store()->open(file))); });
        }
    };
    with_json("trainer_state.json", [&](ValueRef state) { reader.read_log(state.find("log_history")); });
    with_json("_CHECKPOINT_METADATA", [&](ValueRef record) {
        for (const char* key : {"metrics", "custom_metadata"}) reader.read_members(key, record.find(key));
    });
    reader.read_entries(step.checkpoint);
    for (const Part& part : step.others) {
        if (part.kind == StepPart::Kind::other_model || part.checkpoints.empty()) continue;
        reader.read_entries(part.checkpoints.front());
    }
    reader.read_name(step.folder ? step.folder.name() : last_name(step.weights));
    return reader.metrics();
}

}  // namespace shardwright::runs
