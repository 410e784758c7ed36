#include "gpu/side_stream.h"

#include "gpu/runtime.h"

namespace shardwright::gpu {
namespace {

class Downloads final : public SideStream {
public:
    explicit Downloads(int gpu) : gpu_(gpu), stream_(gpu) {}
    Downloads(const Downloads&) = delete;
    Downloads& operator=(const Downloads&) = delete;
    ~Downloads() override {
        try {
            wait();
        } catch (const Error&) {
            return;  // A stream that has failed copies no more.
        }
    }

    void start_download(const std::byte* from, std::byte* to, std::int64_t bytes) override {
        const OnGpu current(gpu_);
        check(cudaMemcpyAsync(to, from, static_cast<std::size_t>(bytes), cudaMemcpyDefault, stream_.get()),
              "cudaMemcpyAsync");
    }

    void synchronize() override { wait(); }

private:
    void wait() const {
        const OnGpu current(gpu_);
        stream_.synchronize();
    }

    int gpu_;
    Stream stream_;
};

}  // namespace

std::unique_ptr<SideStream> open_side_stream(int gpu) {
    return std::make_unique<Downloads>(gpu);
}

}  // namespace shardwright::gpu
