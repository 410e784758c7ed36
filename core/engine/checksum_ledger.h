#pragma once

#include <atomic>
#include <functional>
#include <map>
#include <mutex>
#include <span>
#include <string>
#include <vector>

#include "core/base/error.h"
#include "core/base/progress.h"
#include "core/storage/byte_source.h"

namespace shardwright {

/// Checks stored CRC-32s as bytes pass, in whatever order and on whatever threads they are read.
///
/// A record is judged the moment its last unseen byte is read, so reading a whole tensor costs no extra I/O.
class ChecksumLedger {
public:
    using Listener = std::function<void(const std::string& tensor, const Error& cause)>;

    /// With `on_wrong_checksum`, that is called instead of throwing.
    explicit ChecksumLedger(Listener on_wrong_checksum = {}) : on_wrong_checksum_(std::move(on_wrong_checksum)) {}

    /// Notes that `bytes` were read at `offset` within `record`, for the tensor `name`. Throws if that completes a
    /// record with a wrong checksum. A record without one is ignored.
    void add(const ByteRange& record, std::int64_t offset, std::span<const std::byte> bytes, const std::string& name);

    /// Reads the rest of each record that was read only in part, as the storage of a view is, and judges it too.
    /// No other thread may use the ledger meanwhile.
    void settle(int threads, Progress& progress);

    /// All that was passed to `add` or read by `settle`, with or without a checksum. Bytes read twice count twice.
    [[nodiscard]] std::int64_t bytes_read() const { return bytes_read_; }

private:
    struct Account {
        ByteRange record;
        std::string name;
        std::map<std::int64_t, std::int64_t> seen;  ///< From the begin to the end of each stretch; none touch.
        std::uint32_t crc = 0;                      ///< The shares of those stretches.

        [[nodiscard]] bool is_complete() const;
        /// False, with nothing changed, if part of the stretch was seen before.
        bool mark(std::int64_t begin, std::int64_t end);
        [[nodiscard]] std::vector<ByteRange> unseen() const;
    };

    Listener on_wrong_checksum_;
    std::atomic<std::int64_t> bytes_read_ = 0;
    std::mutex mutex_;
    std::map<std::pair<const ByteSource*, std::int64_t>, Account> accounts_;
};

}  // namespace shardwright
