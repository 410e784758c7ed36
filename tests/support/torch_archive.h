#pragma once

#include <string>
#include <string_view>

namespace shardwright::test {

/// A torch.save file around any `pickle`. Its storages "0" to "5" have a KiB each.
[[nodiscard]] std::string torch_archive(std::string_view pickle);

}  // namespace shardwright::test
