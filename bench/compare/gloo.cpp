// Gloo in the comparison, over loopback TCP. It has no launcher, so it borrows rondo-run and meets in a directory.
#include <gloo/allreduce.h>
#include <gloo/barrier.h>
#include <gloo/broadcast.h>
#include <gloo/math.h>
#include <gloo/rendezvous/context.h>
#include <gloo/rendezvous/file_store.h>
#include <gloo/transport/tcp/device.h>

#include <cstdlib>
#include <memory>

#include "timing_loop.hpp"

namespace {

std::string variable(const char* name) {
  const char* const value = std::getenv(name);
  if (value == nullptr) throw std::invalid_argument{std::string{name} + " is not set; run this through compare.py"};
  return value;
}

class gloo_world {
 public:
  gloo_world() {
    gloo::rendezvous::FileStore store{variable("COMPARE_DIRECTORY")};
    auto device = gloo::transport::tcp::CreateDevice("127.0.0.1");
    context_->connectFullMesh(store, device);
  }

  [[nodiscard]] int rank() const { return context_->rank; }
  [[nodiscard]] int size() const { return context_->size; }

  void barrier() const {
    gloo::BarrierOptions options{context_};
    gloo::barrier(options);
  }

  void allreduce(std::span<float> in, std::span<float> out) const {
    gloo::AllreduceOptions options{context_};
    if (in.data() != out.data()) options.setInput(in.data(), in.size());
    options.setOutput(out.data(), out.size());
    options.setReduceFunction(
        [](void* out, const void* a, const void* b, std::size_t n) { gloo::sum<float>(out, a, b, n); });
    gloo::allreduce(options);
  }

  void broadcast(std::span<float> data, int root) const {
    gloo::BroadcastOptions options{context_};
    options.setOutput(data.data(), data.size());
    options.setRoot(root);
    gloo::broadcast(options);
  }

 private:
  std::shared_ptr<gloo::rendezvous::Context> context_ =
      std::make_shared<gloo::rendezvous::Context>(std::stoi(variable("RONDO_RANK")), std::stoi(variable("RONDO_SIZE")));
};

}  // namespace

int main(int argc, char** argv) { return compare::run_main<gloo_world>(argc, argv); }
