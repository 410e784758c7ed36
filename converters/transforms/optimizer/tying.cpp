#include "converters/transforms/optimizer/tying.h"

#include <algorithm>

namespace shardwright::optimizer {
namespace {

class Narrowing {
public:
    Narrowing(std::span<Slot> slots, const Candidates& candidates)
        : slots_(slots), candidates_(candidates), owners_(candidates.shapes.size()) {
        for (Slot& slot : slots) {
            slot.first = 0;
            slot.last = owners_.size() - 1;
        }
    }

    /// A candidate that one slot must be is closed to all others, which may settle further ones.
    bool run() {
        for (bool has_tied = true; has_tied;) {
            if (!raise_firsts()) return false;
            lower_lasts();
            has_tied = false;
            for (const Slot& slot : slots_) {
                if (slot.first != slot.last || owners_[slot.first] != nullptr) continue;
                owners_[slot.first] = &slot;
                has_tied = true;
            }
        }
        return true;
    }

private:
    [[nodiscard]] bool fits(const Slot& slot, std::size_t candidate) const {
        return (owners_[candidate] == nullptr || owners_[candidate] == &slot) &&
               (!slot.shape || *slot.shape == candidates_.shapes[candidate]) &&
               (!candidates_.admits || candidates_.admits(slot.group, candidate));
    }

    [[nodiscard]] bool follows_its_neighbour(std::size_t i) const {
        return candidates_.are_in_order && i > 0 && i < slots_.size() && slots_[i - 1].group == slots_[i].group;
    }

    bool raise_firsts() {
        for (std::size_t i = 0; i < slots_.size(); ++i) {
            Slot& slot = slots_[i];
            if (follows_its_neighbour(i)) slot.first = std::max(slot.first, slots_[i - 1].first + 1);
            while (slot.first <= slot.last && !fits(slot, slot.first)) ++slot.first;
            if (slot.first > slot.last) return false;
        }
        return true;
    }

    /// The firsts are in order and fit, so no last falls below its own.
    void lower_lasts() {
        for (std::size_t i = slots_.size(); i-- > 0;) {
            Slot& slot = slots_[i];
            if (follows_its_neighbour(i + 1)) slot.last = std::min(slot.last, slots_[i + 1].last - 1);
            while (!fits(slot, slot.last)) --slot.last;
        }
    }

    std::span<Slot> slots_;
    const Candidates& candidates_;
    std::vector<const Slot*> owners_;
};

}  // namespace

bool narrow(std::span<Slot> slots, const Candidates& candidates) {
    return !candidates.shapes.empty() && slots.size() <= candidates.shapes.size() && Narrowing(slots, candidates).run();
}

}  // namespace shardwright::optimizer
