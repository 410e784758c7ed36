#include "core/training/cuda_stager.h"

#include "core/gpu/cuda.h"
#include "core/gpu/trainer_support.h"
#include "core/training/detail/snapshot.h"

namespace shardwright::training {

CudaStager::CudaStager(int gpu) : gpu_(gpu) {
    std::ignore = cuda_device(gpu);
    stream_ = cuda_module().open_side_stream(gpu);
}

CudaStager::~CudaStager() = default;

Snapshot CudaStager::stage(std::span<const Memory> sources) {
    synchronize();
    if (!buffer_) buffer_ = std::make_shared<detail::SnapshotBuffer>();
    Snapshot snapshot = detail::make_room(buffer_, sources);
    being_filled_ = snapshot.owner;

    std::vector<Memory> others;
    std::vector<std::byte*> copies_of_others;
    for (std::size_t i = 0; i < sources.size(); ++i) {
        const Memory& source = sources[i];
        if (!source.is_on_host() && cuda_module().is_resident(source.data, gpu_)) {
            stream_->start_download(source.data, snapshot.copies[i], source.size);
        } else {
            others.push_back(source);
            copies_of_others.push_back(snapshot.copies[i]);
        }
    }
    detail::copy_all(others, copies_of_others, 0);
    return snapshot;
}

void CudaStager::synchronize() {
    if (!being_filled_) return;
    stream_->synchronize();
    being_filled_.reset();
}

void CudaStager::close() {
    synchronize();
    buffer_.reset();
}

}  // namespace shardwright::training
