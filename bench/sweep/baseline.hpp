// The baseline that rondo-bench times beside rondo on GPUs: NCCL or RCCL, if the build found one. BASELINE_HEADER and
// BASELINE_NAME say which.
#pragma once

#include <algorithm>
#include <optional>
#include <rondo/gpu_api.hpp>
#include <stdexcept>
#include <string>

#include "call.hpp"

#if defined(BASELINE_HEADER)
#include BASELINE_HEADER
#endif

namespace bench {

#if defined(BASELINE_HEADER)

class baseline_library {
 public:
  // NCCL refuses ranks that share a GPU, and then the sweep goes on without it.
  explicit baseline_library(rondo::gpu_communicator& world) {
    ncclUniqueId id{};
    ncclResult_t result = world.rank() == 0 ? ncclGetUniqueId(&id) : ncclSuccess;
    result = world.broadcast(result, 0);
    if (result == ncclSuccess) result = ncclCommInitRank(&comm_, world.size(), world.broadcast(id, 0), world.rank());
    if (result != ncclSuccess) comm_ = nullptr;
    outcome_ = static_cast<ncclResult_t>(world.allreduce(static_cast<int>(result), rondo::max));
  }
  baseline_library(const baseline_library&) = delete;
  baseline_library& operator=(const baseline_library&) = delete;
  ~baseline_library() {
    if (comm_ != nullptr) ncclCommAbort(comm_);
  }

  [[nodiscard]] std::string name() const { return outcome_ == ncclSuccess ? BASELINE_NAME : ""; }

  [[nodiscard]] std::string describe() const {
    int version = 0;
    check(ncclGetVersion(&version));
    const std::string absence = std::string{", which did not start: "} + ncclGetErrorString(outcome_);
    return "beside: " BASELINE_NAME " " + std::to_string(version) + (outcome_ == ncclSuccess ? "" : absence) + "\n";
  }

  [[nodiscard]] bool can_run(const call& c) const {
    const collective id = c.kind().id;
    const bool known = id == collective::allreduce || id == collective::broadcast || id == collective::reduce ||
                       id == collective::reduce_scatter || id == collective::allgather;
    return outcome_ == ncclSuccess && known && !c.kind().uneven && type_of(c) && op_of(c);
  }

  void run(const call& c, std::byte* input_base, std::byte* output_base, rondo::device::gpu::stream stream) const {
    const std::byte* const in = c.input(input_base).data();
    std::byte* const out = c.output(output_base).data();
    const ncclDataType_t type = type_of(c).value_or(ncclInt8);
    const ncclRedOp_t op = op_of(c).value_or(ncclSum);
    switch (c.kind().id) {
      case collective::allreduce: return check(ncclAllReduce(in, out, c.count(), type, op, comm_, stream));
      case collective::broadcast: return check(ncclBroadcast(in, out, c.count(), type, c.root(), comm_, stream));
      case collective::reduce: return check(ncclReduce(in, out, c.count(), type, op, c.root(), comm_, stream));
      case collective::reduce_scatter: return check(ncclReduceScatter(in, out, c.count(), type, op, comm_, stream));
      default: return check(ncclAllGather(in, out, c.count(), type, comm_, stream));
    }
  }

 private:
  static void check(ncclResult_t result) {
    if (result != ncclSuccess)
      throw std::runtime_error{std::string{BASELINE_NAME " failed: "} + ncclGetErrorString(result)};
  }

  static std::optional<ncclDataType_t> type_of(const call& c) {
    using type = rondo::dynamic::type;
    switch (c.work().element) {
      case type::int8: return ncclInt8;
      case type::int32: return ncclInt32;
      case type::int64: return ncclInt64;
      case type::uint8: return ncclUint8;
      case type::uint32: return ncclUint32;
      case type::uint64: return ncclUint64;
      case type::float16: return ncclFloat16;
      case type::bfloat16: return ncclBfloat16;
      case type::float32: return ncclFloat32;
      case type::float64: return ncclFloat64;
      default: return std::nullopt;
    }
  }

  static std::optional<ncclRedOp_t> op_of(const call& c) {
    using op = rondo::dynamic::op;
    switch (c.work().operation) {
      case op::sum: return ncclSum;
      case op::prod: return ncclProd;
      case op::min: return ncclMin;
      case op::max: return ncclMax;
      case op::avg: return ncclAvg;
      default: return std::nullopt;
    }
  }

  ncclComm_t comm_ = nullptr;
  ncclResult_t outcome_;
};

#else

// NOLINTBEGIN(readability-convert-member-functions-to-static): it has the interface of the class above
struct baseline_library {
  explicit baseline_library(rondo::gpu_communicator& /*world*/) {}

  [[nodiscard]] std::string name() const { return ""; }
  [[nodiscard]] std::string describe() const { return ""; }
  [[nodiscard]] bool can_run(const call& /*c*/) const { return false; }
  void run(const auto&... /*arguments*/) const { throw std::logic_error{"this build has no other library"}; }
};
// NOLINTEND(readability-convert-member-functions-to-static)

#endif

}  // namespace bench
