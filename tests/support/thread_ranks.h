#pragma once

#include <algorithm>
#include <barrier>
#include <functional>
#include <thread>

#include "core/base/error.h"
#include "core/ranks/communicator.h"

namespace shardwright::test {

/// One of several ranks that are threads of this process.
class ThreadRank final : public training::Communicator {
public:
    struct Board {
        explicit Board(int size) : messages(size), meeting(size) {}

        std::vector<std::string> messages;
        std::barrier<> meeting;
    };

    ThreadRank(Board& board, int rank) : board_(board), rank_(rank) {}

    [[nodiscard]] int rank() const override { return rank_; }
    [[nodiscard]] int size() const override { return static_cast<int>(board_.messages.size()); }

    [[nodiscard]] std::vector<std::string> all_gather(std::string_view message) override {
        board_.messages[rank_] = message;
        board_.meeting.arrive_and_wait();
        std::vector<std::string> all = board_.messages;
        board_.meeting.arrive_and_wait();
        return all;
    }

    void exchange(std::span<const training::Transfer> transfers) override {
        using enum training::Transfer::Direction;
        for (int receiver = 0; receiver < size(); ++receiver) {
            std::string sent;
            for (const auto& [direction, peer, memory] : transfers) {
                if (direction != send || peer != receiver) continue;
                sent.resize(sent.size() + memory.size);
                memory.copy_to_host(reinterpret_cast<std::byte*>(sent.data() + sent.size() - memory.size));
            }
            std::vector<std::string> received = all_gather(sent);
            for (const auto& [direction, peer, memory] : transfers) {
                if (direction != receive || rank_ != receiver) continue;
                memory.copy_from_host(reinterpret_cast<const std::byte*>(received[peer].data()));
                received[peer].erase(0, memory.size);
            }
        }
    }

private:
    Board& board_;
    int rank_;
};

/// Runs `work` on `count` ranks. Returns the message of the Error that all threw, or "" if none did.
inline std::string on_ranks(int count, const std::function<void(training::Communicator&)>& work) {
    ThreadRank::Board board(count);
    std::vector<std::string> errors(count);
    {
        std::vector<std::jthread> threads;
        threads.reserve(count);
        for (int rank = 0; rank < count; ++rank) {
            threads.emplace_back([&, rank] {
                ThreadRank ranks(board, rank);
                try {
                    work(ranks);
                } catch (const Error& error) {
                    errors[rank] = error.what();
                }
            });
        }
    }
    return std::ranges::count(errors, errors.front()) == count ? errors.front() : "(the ranks ended differently)";
}

}  // namespace shardwright::test
