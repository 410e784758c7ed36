#include <array>

#include "converters/formats/dcp/dcp.h"
#include "converters/formats/deepspeed/deepspeed.h"
#include "converters/formats/hdf5/hdf5.h"
#include "converters/formats/megatron/megatron.h"
#include "converters/formats/nemo/nemo.h"
#include "converters/formats/numpy/numpy.h"
#include "converters/formats/orbax/orbax.h"
#include "converters/formats/safetensors/safetensors.h"
#include "converters/formats/torch/torch.h"
#include "converters/formats/zarr/zarr.h"
#include "converters/shardwright.h"

namespace shardwright {

std::span<const Format> formats() {
    // Detection goes from the top, so a format comes before those that it is built on. A .distcp file starts like a
    // torch.save file, and a model folder with safetensors often has .bin files too. A .keras file is a zip, as a
    // torch.save file is.
    // clang-format off
    static constexpr auto table = std::to_array<Format>({
        {"nemo", "NeMo", true, {},
         nemo::detect, nemo::open, nemo::make_writer, nemo::adapt},
        {"megatron-dist", "Megatron torch_dist", true, {},
         megatron::detect_dist, megatron::open_dist, megatron::make_dist_writer, megatron::adapt_dist},
        {"megatron-zarr", "Megatron zarr", true, {},
         megatron::detect_zarr, megatron::open_zarr, nullptr},
        {"megatron-legacy", "Megatron mp_rank", true, {},
         megatron::detect_legacy, megatron::open_legacy, megatron::make_legacy_writer, megatron::adapt_legacy},
        {"megatron-fsdp", "Megatron-FSDP", true, {},
         nullptr, megatron::open_fsdp, megatron::make_fsdp_writer, megatron::adapt_fsdp},
        {"dcp", "PyTorch DCP", true, {},
         dcp::detect, dcp::open, dcp::make_writer},
        {"safetensors", "safetensors", false, safetensors::file_suffixes,
         safetensors::detect, safetensors::open, safetensors::make_writer},
        {"hf", "Hugging Face model", false, {},
         nullptr, safetensors::open, safetensors::make_writer},
        {"deepspeed", "DeepSpeed ZeRO", true, {},
         deepspeed::detect, deepspeed::open, deepspeed::make_writer, deepspeed::adapt},
        {"hdf5", "HDF5", true, hdf5::file_suffixes,
         hdf5::detect, hdf5::open, hdf5::make_writer},
        {"torch", "torch.save", false, torch::file_suffixes,
         torch::detect, torch::open, torch::make_writer},
        {"orbax", "Orbax", true, {},
         orbax::detect, orbax::open, orbax::make_writer},
        {"tunix", "Tunix step", true, {},
         nullptr, orbax::open_tunix, orbax::make_tunix_writer, orbax::adapt_to_tunix},
        {"zarr", "zarr arrays", true, {},
         zarr::detect, zarr::open, nullptr},
        {"numpy", "NumPy", false, numpy::file_suffixes,
         numpy::detect, numpy::open, nullptr},
    });
    // clang-format on
    return table;
}

}  // namespace shardwright
