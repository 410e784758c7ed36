#pragma once

namespace shardwright {

/// As in `torch.isclose` with `equal_nan`: two numbers are close if |left − right| ≤ absolute + relative · |right|.
struct Tolerance {
    double absolute = 0;
    double relative = 0;
};

}  // namespace shardwright
