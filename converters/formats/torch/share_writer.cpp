#include "converters/formats/torch/share_writer.h"

#include <algorithm>
#include <numeric>

#include "converters/formats/torch/distributed.h"
#include "converters/formats/torch/state_walk.h"
#include "core/base/error.h"
#include "core/base/little_endian.h"

namespace shardwright::torch {
namespace {

/// An example is a call with the arguments `(function, class, (class, dtype, shape, ...), state)`.
ValueRef rebuild_argument(ValueRef example, std::size_t index) {
    return example.part(ObjectPart::arguments)[index];
}

/// A class with slots has its attributes second in a pair.
ValueRef attributes_in(ValueRef state) {
    return state.is(ValueKind::tuple) ? state[1] : state;
}

/// Absent for a ShardedTensor.
ValueRef spec_of_example(ValueRef example) {
    if (rebuild_argument(example, 1).type_name() != "DTensor") return {};
    return attributes_in(rebuild_argument(example, 3)).find("_spec");
}

ValueRef last_placement_in(ValueRef spec) {
    const ValueRef placements = spec.attribute("placements");
    return placements[placements.size() - 1];
}

bool is_cut_on_a_later_axis(ValueRef example) {
    const ValueRef spec = spec_of_example(example);
    return spec && last_placement_in(spec).attribute("dim").as_integer() != 0;
}

bool is_of_fsdp_alone(ValueRef example) {
    if (!is_typed_rebuild(example)) return false;
    const ValueRef spec = spec_of_example(example);
    if (!spec) return rebuild_argument(example, 3)[3].find_attribute("dim").is(ValueKind::integer);
    const ValueRef placements = spec.attribute("placements");
    const ValueRef root = spec.attribute("mesh").find_attribute("_root_mesh");
    return (placements.size() == 1 || (placements.size() == 2 && placements[0].type_name() == "Replicate")) &&
           last_placement_in(spec).type_name() == "Shard" && !root.is(ValueKind::object);
}

/// A job that cuts any tensor on a later axis takes the first that its ranks divide, as verl does.
std::size_t shard_axis_of(const Tensor& tensor, int shards) {
    for (std::size_t axis = 0; is_cut_on_a_later_axis(tensor.origin) && axis < tensor.shape.size(); ++axis) {
        if (tensor.shape[axis] % shards == 0) return axis;
    }
    return 0;
}

/// The `TensorProperties` of `example`, with another dtype.
void write_tensor_properties(pickle::Pickler& pickler, ValueRef example, DType dtype) {
    const ValueRef properties = example.part(ObjectPart::state);
    pickler.instance(example.module_name(), example.type_name(), [&] {
        pickler.tuple([&] {
            pickler.symbol("torch", name_of(dtype));
            for (std::size_t i = 1; i < properties.size(); ++i) pickler.value(properties[i]);
        });
    });
}

}  // namespace

Value example_share_in(const SharedSource& file) {
    const Archive archive = read_archive(ByteRange::all_of(file));
    return in_context(file->label(), [&] {
        Value example;
        for (const SavedEntry& entry : saved_entries(archive.root, {})) {
            if (!local_share(entry.value)) continue;
            const ValueRef share = without_parameter(entry.value);
            if (!is_of_fsdp_alone(share)) {
                throw Error(ErrorKind::unsupported,
                            refusal("not-only-fsdp", "'{}' is divided by more than FSDP, so it cannot be cut anew.",
                                    name_of(entry.path))
                                .with({"to", "dcp", "Write a checkpoint that loads on any ranks"}));
            }
            if (!example || is_cut_on_a_later_axis(share)) example = Value(share);
        }
        return example;
    });
}

std::optional<int> shards_of_example(ValueRef example) {
    const ValueRef spec = example ? spec_of_example(example) : ValueRef();
    if (!spec) return std::nullopt;
    return static_cast<int>(mesh_extent(spec.attribute("mesh"), spec.attribute("placements").size() - 1));
}

Box ShareWriter::box_of(const Tensor& tensor) const {
    return chunk(Box::whole(tensor.shape), shard_axis_of(tensor, grid_.shards), rank_ % grid_.shards, grid_.shards);
}

void ShareWriter::write(const Tensor& tensor, const pickle::Pickler::Body& local) {
    const ValueRef example = tensor.origin;
    pickler_.call(example.module_name(), example.type_name(), [&] {
        pickler_.value(rebuild_argument(example, 0));
        pickler_.value(rebuild_argument(example, 1));
        pickler_.tuple([&] {
            pickler_.value(rebuild_argument(example, 1));
            pickler_.symbol("torch", name_of(tensor.dtype));
            pickler_.tuple_of(tensor.shape);
            pickler_.tuple_of(c_strides(tensor.shape));
            pickler_.integer(0);
            pickler_.value(rebuild_argument(example, 2)[5]);  // The layout.
            pickler_.call("torch", "device", [&] { pickler_.shared_text("cpu"); });
            pickler_.boolean(false);
        });
        spec_of_example(example) ? write_dtensor_state(tensor, local) : write_sharded_state(tensor, local);
    });
}

/// An instance of the class of `object`, with its attributes but for those that `replace` writes.
void ShareWriter::write_like(ValueRef object,
                             const std::function<bool(std::string_view name, ValueRef example)>& replace) {
    const ValueRef state = object.part(ObjectPart::state);
    const ValueRef fields = attributes_in(state);
    const auto write_fields = [&] {
        pickler_.dict([&] {
            for (std::size_t i = 0; i < fields.size(); ++i) {
                pickler_.value(fields.key(i));
                if (!replace(fields.key(i).as_string(), fields[i])) pickler_.value(fields[i]);
            }
        });
    };
    const ValueRef type = object.part(ObjectPart::callable);  // Its name may be nested in another's.
    pickler_.instance(type[0].as_string(), type[1].as_string(), [&] {
        if (!state.is(ValueKind::tuple)) return write_fields();
        pickler_.tuple([&] {
            pickler_.none();
            write_fields();
        });
    });
}

void ShareWriter::write_sequence(ValueKind kind, const Dims& numbers) {
    if (kind != ValueKind::list) return pickler_.tuple_of(numbers);
    pickler_.list([&] {
        for (const std::int64_t number : numbers) pickler_.integer(number);
    });
}

Dims ShareWriter::mesh_shape() const {
    return grid_.replicas > 1 ? Dims{grid_.replicas, grid_.shards} : Dims{grid_.shards};
}

Dims ShareWriter::all_ranks() const {
    Dims ranks(static_cast<std::size_t>(grid_.ranks()));
    std::iota(ranks.begin(), ranks.end(), 0);
    return ranks;
}

void ShareWriter::write_dtensor_state(const Tensor& tensor, const pickle::Pickler::Body& local) {
    const auto write_fields = [&] {
        pickler_.dict([&] {
            pickler_.shared_text("_local_tensor");
            local();
            pickler_.shared_text("_spec");
            write_spec(tensor, spec_of_example(tensor.origin));
        });
    };
    if (!rebuild_argument(tensor.origin, 3).is(ValueKind::tuple)) return write_fields();
    pickler_.tuple([&] {
        pickler_.none();
        write_fields();
    });
}

void ShareWriter::write_spec(const Tensor& tensor, ValueRef spec) {
    const auto axis = static_cast<std::int64_t>(shard_axis_of(tensor, grid_.shards));
    const ValueRef shard = last_placement_in(spec);
    const auto write_placements = [&] {
        if (grid_.replicas > 1) pickler_.instance(shard.module_name(), "Replicate", [&] { pickler_.dict([] {}); });
        write_like(shard, [&](std::string_view name, ValueRef) {
            if (name == "dim") pickler_.integer(axis);
            return name == "dim";
        });
    };
    write_like(spec, [&](std::string_view name, ValueRef example) {
        if (name == "placements") {
            pickler_.tuple(write_placements);
        } else if (name == "tensor_meta") {
            pickler_.call(example.module_name(), example.type_name(), [&] {
                pickler_.call("torch", "Size", [&] { pickler_.tuple_of(tensor.shape); });
                pickler_.tuple_of(c_strides(tensor.shape));
                pickler_.symbol("torch", name_of(tensor.dtype));
            });
        } else if (name == "shard_order" && example.is(ValueKind::tuple)) {
            pickler_.tuple([&] {
                pickler_.call(example[0].module_name(), example[0].type_name(), [&] {
                    pickler_.integer(axis);
                    pickler_.tuple_of({std::ssize(mesh_shape()) - 1});
                });
            });
        } else if (name == "_hash") {
            pickler_.none();
        } else {
            return false;
        }
        return true;
    });
}

bool ShareWriter::replace_mesh(ValueRef value) {
    if (value.type_name() != "DeviceMesh") return false;
    write_like(value, [&](std::string_view name, ValueRef example) {
        write_mesh_field(name, example, value);
        return true;
    });
    return true;
}

void ShareWriter::write_mesh_field(std::string_view name, ValueRef example, ValueRef mesh) {
    const bool is_flat = grid_.replicas == 1;
    const bool was_flat = mesh.attribute("_coordinate_on_dim").size() == 1;
    if (name.starts_with('_')) name.remove_prefix(1);
    if (name == "mesh" || name == "rank_map") {
        std::string content;
        for (std::int32_t rank = 0; rank < grid_.ranks(); ++rank) append(content, rank);
        archive_.tensor(archive_.add_storage(std::move(content)), DType::int32,
                        name == "mesh" ? mesh_shape() : Dims{grid_.ranks()});
    } else if (name == "flatten_mesh_list" || name == "flatten_rank_map") {
        pickler_.tuple_of(all_ranks());
    } else if (name == "layout") {
        write_mesh_layout(example);
    } else if (name == "rank") {
        pickler_.integer(rank_);
    } else if (name == "coordinate_on_dim") {
        write_sequence(example.kind(), is_flat ? Dims{rank_} : Dims{rank_ / grid_.shards, rank_ % grid_.shards});
    } else if (name == "mesh_dim_names" && is_flat != was_flat) {
        pickler_.tuple([&] {
            if (!is_flat) pickler_.text("ddp");
            pickler_.text("fsdp");
        });
    } else if (name.starts_with("dim_group_")) {
        write_groups(name, example, was_flat);
    } else if (name == "flatten_mapping") {
        pickler_.dict([] {});
    } else if (name == "device_type" || name == "mesh_dim_names" || name == "thread_id" || name == "hash" ||
               example.is(ValueKind::none)) {
        // With its stale hash, torch's caches keep it apart from the job's mesh, as they do one that the job saved.
        pickler_.value(example);
    } else {
        throw Error(ErrorKind::unsupported,
                    "its mesh has the attribute '{}', from a release of torch that is not known", name);
    }
}

/// A mesh of all ranks uses the default group. The names of other groups depend on how many the job made before, so
/// none is given, and a collective on such a mesh fails.
void ShareWriter::write_groups(std::string_view name, ValueRef example, bool was_flat) {
    pickler_.list([&] {
        if (grid_.replicas > 1) return;
        if (name == "dim_group_names") return was_flat ? pickler_.value(example[0]) : pickler_.text("0");
        pickler_.tuple([&] {
            was_flat ? pickler_.value(example[0][0]) : pickler_.text("ptd:0");
            write_sequence(ValueKind::list, all_ranks());
            was_flat ? pickler_.value(example[0][2]) : pickler_.text("0");
        });
    });
}

void ShareWriter::write_mesh_layout(ValueRef example) {
    const auto write_extents = [&](ValueRef like, const Dims& shape, const Dims& strides) {
        write_like(like, [&](std::string_view name, ValueRef) {
            pickler_.tuple_of(name == "shape" ? shape : strides);
            return true;
        });
    };
    const Dims shape = mesh_shape();
    const Dims strides = c_strides(shape);
    if (!example.find_attribute("axes")) return write_extents(example, shape, strides);
    write_like(example, [&](std::string_view, ValueRef axes) {
        pickler_.tuple([&] {
            for (std::size_t i = 0; i < shape.size(); ++i) {
                shape[i] == 1 ? write_extents(axes[0], {}, {}) : write_extents(axes[0], {shape[i]}, {strides[i]});
            }
        });
        return true;
    });
}

void ShareWriter::write_placement(ValueRef example, int rank) {
    write_like(example, [&](std::string_view name, ValueRef) {
        if (name == "_rank") pickler_.integer(rank);
        if (name == "_device") pickler_.call("torch", "device", [&] { pickler_.shared_text("cpu"); });
        return name == "_rank" || name == "_device";
    });
}

void ShareWriter::write_shard_metadata(ValueRef example, const Box& box, int rank) {
    write_like(example, [&](std::string_view name, ValueRef field) {
        if (name == "placement") {
            write_placement(field, rank);
        } else {
            write_sequence(ValueKind::list, name == "shard_offsets" ? box.origin : box.shape);
        }
        return true;
    });
}

/// The state is `(local shards, metadata of the whole, the process group's ranks, a spec, whether to make RRefs)`.
void ShareWriter::write_sharded_state(const Tensor& tensor, const pickle::Pickler::Body& local) {
    const ValueRef state = rebuild_argument(tensor.origin, 3);
    const ValueRef shard_metadata = state[1].attribute("shards_metadata")[0];
    const auto for_each_shard = [&](const std::function<void(const Box&, int)>& write_one) {
        pickler_.list([&] {
            for (int rank = 0; rank < grid_.shards; ++rank) {
                const Box box = chunk(Box::whole(tensor.shape), 0, rank, grid_.shards);
                if (box.shape[0] > 0) write_one(box, rank);
            }
        });
    };
    const auto write_local = [&](std::string_view name, ValueRef) {
        name == "tensor" ? local() : write_shard_metadata(shard_metadata, box_of(tensor), rank_);
        return true;
    };
    const auto write_whole = [&](std::string_view name, ValueRef example) {
        if (name == "shards_metadata") {
            for_each_shard([&](const Box& box, int rank) { write_shard_metadata(shard_metadata, box, rank); });
        } else if (name == "size") {
            pickler_.call("torch", "Size", [&] { pickler_.tuple_of(tensor.shape); });
        } else {
            write_tensor_properties(pickler_, example, tensor.dtype);
        }
        return true;
    };
    pickler_.tuple([&] {
        pickler_.list([&] {
            if (box_of(tensor).shape[0] > 0) write_like(state[0][0], write_local);
        });
        write_like(state[1], write_whole);
        write_like(state[2], [&](std::string_view name, ValueRef) {
            pickler_.integer(name.ends_with("rank") ? rank_ : grid_.ranks());
            return true;
        });
        write_like(state[3], [&](std::string_view name, ValueRef example) {
            if (name == "placements") for_each_shard([&](const Box&, int rank) { write_placement(example[0], rank); });
            return name == "placements";
        });
        pickler_.boolean(false);
    });
}

}  // namespace shardwright::torch
