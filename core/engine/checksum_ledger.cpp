#include "core/engine/checksum_ledger.h"

#include "core/base/parallel.h"
#include "core/storage/crc32.h"

namespace shardwright {

bool ChecksumLedger::Account::is_complete() const {
    return seen.size() == 1 && seen.begin()->first == 0 && seen.begin()->second == record.length;
}

bool ChecksumLedger::Account::mark(std::int64_t begin, std::int64_t end) {
    const auto next = seen.lower_bound(begin);
    const auto previous = next != seen.begin() ? std::prev(next) : seen.end();
    if ((next != seen.end() && next->first < end) || (previous != seen.end() && previous->second > begin)) return false;
    if (next != seen.end() && next->first == end) {
        end = next->second;
        seen.erase(next);
    }
    seen[previous != seen.end() && previous->second == begin ? previous->first : begin] = end;
    return true;
}

std::vector<ByteRange> ChecksumLedger::Account::unseen() const {
    std::vector<ByteRange> gaps;
    std::int64_t at = 0;
    for (const auto& [begin, end] : seen) {
        if (at < begin) gaps.push_back({record.source, record.offset + at, begin - at});
        at = end;
    }
    if (at < record.length) gaps.push_back({record.source, record.offset + at, record.length - at});
    return gaps;
}

void ChecksumLedger::add(const ByteRange& record, std::int64_t offset, std::span<const std::byte> bytes,
                         const std::string& name) {
    bytes_read_ += std::ssize(bytes);
    if (!record.crc || bytes.empty()) return;
    const std::int64_t end = offset + std::ssize(bytes);
    const std::uint32_t share = crc_share(crc_of(bytes), record.length - end);

    const std::scoped_lock lock(mutex_);
    Account& account = accounts_[{record.source.get(), record.offset}];
    if (!account.record.source) account = {record, name, {}};
    if (!account.mark(offset, end)) return;
    account.crc ^= share;
    if (!account.is_complete() || account.crc == account.record.crc) return;
    if (!on_wrong_checksum_) throw crc_mismatch(account.record, account.crc);
    on_wrong_checksum_(account.name, crc_mismatch(account.record, account.crc));
}

void ChecksumLedger::settle(int threads, Progress& progress) {
    std::vector<Account*> open;
    std::int64_t bytes = 0;
    for (auto& [key, account] : accounts_) {
        if (account.is_complete()) continue;
        open.push_back(&account);
        for (const ByteRange& gap : account.unseen()) bytes += gap.length;
    }
    if (open.empty()) return;
    progress.begin("Checking", bytes);
    const auto read_rest = [&](const Account& account) {
        for (const ByteRange& gap : account.unseen()) {
            std::int64_t offset = gap.offset - account.record.offset;
            stream_checked(gap, [&](std::span<const std::byte> block) {
                progress.throw_if_cancelled();
                add(account.record, offset, block, account.name);
                offset += std::ssize(block);
                progress.advance(std::ssize(block));
            });
        }
    };
    parallel_for(open.size(), threads, [&](std::size_t i) {
        const Account& account = *open[i];
        try {
            read_rest(account);
        } catch (const Error& error) {
            if (!on_wrong_checksum_ || error.kind() != ErrorKind::damaged) {
                throw error.within_entry(account.name);
            }
            const std::scoped_lock lock(mutex_);
            on_wrong_checksum_(account.name, error);
        }
    });
}

}  // namespace shardwright
