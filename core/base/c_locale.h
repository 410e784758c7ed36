#pragma once

#include <clocale>

namespace shardwright {

/// While it lives, the C library works in the "C" locale on this thread, whatever Qt or a trainer has set.
class CLocale {
public:
    CLocale() : before_(::uselocale(plain())) {}
    ~CLocale() { ::uselocale(before_); }
    CLocale(const CLocale&) = delete;
    CLocale& operator=(const CLocale&) = delete;

private:
    static locale_t plain() {
        static locale_t locale = ::newlocale(LC_ALL_MASK, "C", nullptr);
        return locale;
    }

    locale_t before_;
};

}  // namespace shardwright
