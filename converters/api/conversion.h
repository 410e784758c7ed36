#pragma once

#include "converters/trainers/replaceable.h"
#include "core/write/write_job.h"

namespace shardwright {

class Conversion : public WriteJob {
public:
    Conversion(Checkpoint source, const Format& format, const std::filesystem::path& target,
               const ConversionOptions& options = {})
        : WriteJob(std::move(source), format, target, options, require_replaceable) {
        refuse_harms(plan().notices, options.allow);
    }
};

}  // namespace shardwright
