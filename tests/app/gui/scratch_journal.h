#pragma once

#include <memory>

#include "tests/support/files.h"

namespace shardwright::test {

/// While any of these lives, jobs are kept in one journal that began empty.
class ScratchJournal {
public:
    ScratchJournal() : state_(shared().lock()) {
        if (!state_) shared() = state_ = std::make_shared<const State>();
    }

private:
    struct State {
        State() { qputenv("XDG_STATE_HOME", folder.path().c_str()); }
        State(const State&) = delete;
        State& operator=(const State&) = delete;
        ~State() { qputenv("XDG_STATE_HOME", before); }

        QByteArray before = qgetenv("XDG_STATE_HOME");
        TemporaryFolder folder;
    };

    static std::weak_ptr<const State>& shared() {
        static std::weak_ptr<const State> state;
        return state;
    }

    std::shared_ptr<const State> state_;
};

}  // namespace shardwright::test
