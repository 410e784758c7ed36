#pragma once

#include "core/write/write_job.h"

namespace shardwright {

using Conversion = WriteJob;

}  // namespace shardwright
