#include "converters/formats/hdf5/contents.h"

#include <algorithm>

#include "converters/formats/hdf5/containers.h"
#include "converters/formats/hdf5/library/probe.h"
#include "converters/formats/hdf5/library/tensors.h"
#include "converters/formats/hdf5/library/walk.h"
#include "core/base/sentence.h"
#include "core/base/text.h"
#include "core/checkpoint/soundness.h"

namespace shardwright::hdf5 {
namespace {

/// One Damage for each cause.
void report(const std::vector<Fault>& faults, Checkpoint& checkpoint) {
    std::map<std::string, Damage> by_cause;
    for (const Fault& fault : faults) {
        by_cause[fault.cause].names.push_back(fault.name);
        by_cause[fault.cause].files = {fault.file};
    }
    for (auto& [cause, damage] : by_cause) {
        damage.message =
            as_sentence(fmt::format("{}: {} cannot be read: {}", checkpoint.label, quote_some(damage.names), cause));
        checkpoint.damage.push_back(std::move(damage));
    }
}

/// Whatever fails in a truncated file is put down to that, so that it is one Damage and not one for each dataset.
void blame_truncation(const File& file, Fault& fault) {
    if (fault.file == file.source()->label()) {
        fault.cause = file.truncation() + ". Was the save or the copy interrupted?";
    }
}

void add_tensors(Walk& walk, FileFinder& finder, FileContents& contents) {
    Checkpoint& checkpoint = contents.checkpoint;
    const std::vector<ResolvedTensor> resolved = resolve_tensors(walk.datasets, finder, contents.is_sharded_index);
    std::vector<std::string> unwritten;
    for (auto& [entry, number] : walk.tensors) {
        const ResolvedTensor& tensor = resolved[number];
        for (const auto& [cause, file] : tensor.faults) walk.faults.push_back({cause, entry.name, file});
        if (tensor.has_unwritten_parts && tensor.faults.empty()) unwritten.push_back(entry.name);
        const Dataset& dataset = walk.datasets[number];
        checkpoint.tensors.push_back({std::move(entry), dataset.type.dtype, dataset.shape, tensor.source, {}});
    }
    if (unwritten.empty()) return;
    checkpoint.notices.push_back(harm("never-written",
                                      "{}: all or part of {} was never written, and would be read as the fill value. "
                                      "Was the save interrupted?",
                                      checkpoint.label, quote_some(unwritten))
                                     .in_file(checkpoint.label)
                                     .about(unwritten));
}

FileContents read_here(const Store& folder, const std::vector<std::string>& names) {
    FileContents contents;
    Checkpoint& checkpoint = contents.checkpoint;
    checkpoint.label = folder.label(names.size() == 1 ? names.front() : "");
    FileFinder finder(folder, checkpoint);
    Walk walk(contents, finder);
    std::vector<SharedFile> files;
    for (const std::string& name : names) {
        try {
            const SharedSource source = finder.find(name);
            files.push_back(finder.open(is_keras_archive(source) ? open_keras_archive(source, checkpoint) : source));
            in_context(source->label(), [&] { walk.add_file(files.back()); });
        } catch (const Error& error) {
            if (names.size() == 1) throw;
            checkpoint.damage.push_back({as_sentence(error.what()), {}, DamageKind::index, error.place().files});
        }
    }
    add_tensors(walk, finder, contents);
    for (const SharedFile& file : files) {
        if (file->truncation().empty()) continue;
        for (Fault& fault : walk.faults) blame_truncation(*file, fault);
        if (!walk.faults.empty()) continue;
        checkpoint.damage.push_back({as_sentence(file->truncation()), {}, DamageKind::file, {file->source()->label()}});
    }
    report(walk.faults, checkpoint);
    checkpoint.is_format_default_target = contents.is_ours;  // Keras, for one, could not load what we write.
    check_index(checkpoint);
    return contents;
}

}  // namespace

FileContents read_contents(const Store& folder, const std::vector<std::string>& names) {
    probe(folder, [&](const Store& same_files) { read_here(same_files, names); });
    return read_here(folder, names);
}

}  // namespace shardwright::hdf5
