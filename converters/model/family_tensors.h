#pragma once

#include <unordered_map>

#include "converters/model/family.h"
#include "converters/model/formula.h"
#include "converters/model/name_pattern.h"

namespace shardwright {

/// One kind of tensor that a family's models may have.
struct TensorRow {
    enum class Part : std::uint8_t { other, embedding, head, classifier };
    enum class Float32 : std::uint8_t { never, beside_float16, always };

    /// As `save_pretrained` writes it for the family's `architecture`: "model.layers.{layer}.mlp.up_proj.weight".
    std::string name;
    std::vector<Formula> shape = {};
    /// The axis that tensor parallelism cuts. Without one, each rank has it whole.
    std::optional<int> tp = {};
    /// The lengths of the parts that lie one after the other along `tp`, where each is cut alone.
    std::vector<Formula> segments = {};
    /// The axis that runs over the experts, where they are one tensor.
    std::optional<int> ep = {};
    /// Whether transformers holds it in float32 in a model of 16 bits.
    Float32 float32 = Float32::never;
    /// Where this holds it is the embedding, and need not be stored.
    std::optional<Formula> tied = {};
    Part part = Part::other;
};

/// A row, or a group of them, as the file nests them.
struct TensorNode {
    /// What it adds to the name. A group's ends with a dot or is empty.
    std::string key = {};
    /// What transformers also takes for `key`, where the formula holds.
    std::vector<std::pair<std::string, Formula>> other_keys = {};
    std::optional<Formula> condition = {};
    /// Where this holds, it may be absent as a whole.
    std::optional<Formula> optional = {};
    /// Its place among the rows. A group has none.
    std::optional<std::size_t> row = {};
    std::vector<TensorNode> members = {};
    /// Groups without keys that files may have in place of `members`.
    std::vector<TensorNode> other_forms = {};
};

/// The `tensors` of a family's file: what transformers loads. It is cheap to copy, and the copies share the rows.
class FamilyTensors {
public:
    struct Match {
        const TensorRow* row;
        Indices indices;
    };

    /// Throws if the section is malformed. A family without one has no rows.
    explicit FamilyTensors(const Family& family);

    /// Of every form, whatever the settings.
    [[nodiscard]] std::span<const TensorRow> rows() const { return parsed_->rows; }
    [[nodiscard]] const TensorNode& tree() const { return parsed_->tree; }
    /// The first row that transformers would take `name` for under some settings.
    [[nodiscard]] std::optional<Match> match(std::string_view name) const;

    /// Whole names, or "" if the family has no such row.
    [[nodiscard]] std::string embedding() const { return name_of_part(TensorRow::Part::embedding); }
    [[nodiscard]] std::string head() const { return name_of_part(TensorRow::Part::head); }
    [[nodiscard]] std::string classifier() const { return name_of_part(TensorRow::Part::classifier); }
    /// What stands before the names of the language model, as "model.". A class without a head may lack it.
    [[nodiscard]] const std::string& root() const { return parsed_->root; }
    /// What stands before a layer's number, as "model.layers.".
    [[nodiscard]] std::string layers() const;

private:
    struct Parsed {
        TensorNode tree;
        std::vector<TensorRow> rows;
        std::string root;
        /// Each spelling of each row, under its name with "#" for all numbers.
        std::unordered_map<std::string, std::vector<std::pair<NamePattern, std::size_t>>> spellings;
    };
    class Reader;

    [[nodiscard]] std::string name_of_part(TensorRow::Part part) const;

    std::shared_ptr<const Parsed> parsed_;
};

/// The section, with each group that is `like` another family's written out.
[[nodiscard]] nlohmann::ordered_json tensors_written_out(const Family& family);

}  // namespace shardwright
