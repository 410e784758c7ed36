#include <algorithm>
#include <array>

#include "converters/transforms/optimizer/form.h"
#include "converters/transforms/optimizer/megatron_form.h"
#include "converters/transforms/optimizer/numbered_form.h"
#include "converters/transforms/optimizer/pytorch_forms.h"
#include "converters/transforms/optimizer/zero_form.h"

namespace shardwright::optimizer {

std::span<const Form> forms() {
    static const std::array table{
        megatron_form, zero_form, torchtitan_form, pytorch_form, numbered_form,
    };
    return table;
}

const Form* form_of(const Checkpoint& checkpoint) {
    const auto found = std::ranges::find_if(forms(), [&](const Form& form) { return form.detect(checkpoint); });
    return found == forms().end() ? nullptr : &*found;
}

}  // namespace shardwright::optimizer
