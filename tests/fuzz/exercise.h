#pragma once

#include "core/checkpoint/checkpoint.h"
#include "tests/fuzz/memory_folder.h"

/// What users do with a parser's result. Each step is bounded, since a few bytes may rightly describe terabytes.
namespace shardwright::fuzz {

/// Reads a little at each end.
void exercise(const ByteSource& source);
void exercise(const Tensor& tensor);

/// Lists it, and reads its first tensors.
void exercise(const Checkpoint& checkpoint);

/// Opens `file`, or else the folder of `files`, as the command line would, and exercises that.
Checkpoint open_and_exercise(Files files, const std::string& file = "");

/// Plans to write it as `format`, which pickles or encodes all of its values. A refusal is fine.
void plan_writing(const Checkpoint& checkpoint, std::string_view format);

/// A property that fails is a fault, like a crash.
void require(bool holds, const char* property);

}  // namespace shardwright::fuzz
