// A device for torch on the emulated GPU, with real streams and events. Every copy is late, so a missing wait gives a
// wrong value. All other operators run on the CPU. Nothing is ever freed.
#include <ATen/ATen.h>
#include <ATen/EmptyTensor.h>
#include <ATen/detail/PrivateUse1HooksInterface.h>
#include <ATen/native/CPUFallback.h>
#include <c10/core/impl/DeviceGuardImplInterface.h>
#include <torch/library.h>

#include <array>
#include <atomic>
#include <chrono>
#include <cstring>
#include <thread>

extern "C" {
void* rondo_emulated_allocate(int device, std::size_t bytes);
void* rondo_emulated_stream();
void rondo_emulated_delay(void* stream);
void rondo_emulated_start_copy(void* to, const void* from, std::size_t bytes, void* stream);
void rondo_emulated_synchronize(void* stream);
void* rondo_emulated_record(void* stream);
void rondo_emulated_follow(void* stream, void* event);
bool rondo_emulated_has_happened(void* event);
}

namespace {

constexpr c10::DeviceType kind = c10::DeviceType::PrivateUse1;
constexpr c10::StreamId stream_count = 8;
thread_local c10::StreamId current = 0;

c10::Device the_device() { return {kind, 0}; }
c10::Stream stream_of(c10::StreamId id) { return c10::Stream{c10::Stream::UNSAFE, the_device(), id}; }

void* handle_of(c10::StreamId id) {
  static const auto handles = [] {
    std::array<void*, stream_count> all{};
    for (void*& each : all) each = rondo_emulated_stream();
    return all;
  }();
  return handles.at(static_cast<std::size_t>(id));
}

struct runtime final : c10::impl::DeviceGuardImplInterface {
  [[nodiscard]] c10::DeviceType type() const override { return kind; }
  [[nodiscard]] c10::Device exchangeDevice(c10::Device /*device*/) const override { return the_device(); }
  [[nodiscard]] c10::Device getDevice() const override { return the_device(); }
  void setDevice(c10::Device /*device*/) const override {}
  void uncheckedSetDevice(c10::Device /*device*/) const noexcept override {}
  [[nodiscard]] c10::DeviceIndex deviceCount() const noexcept override { return 1; }

  [[nodiscard]] c10::Stream getStream(c10::Device /*device*/) const override { return stream_of(current); }
  [[nodiscard]] c10::Stream getDefaultStream(c10::Device /*device*/) const override { return stream_of(0); }
  [[nodiscard]] c10::Stream exchangeStream(c10::Stream next) const override {
    return stream_of(std::exchange(current, next.id()));
  }
  [[nodiscard]] c10::Stream getStreamFromGlobalPool(c10::Device /*device*/, bool /*urgent*/) const override {
    static std::atomic<c10::StreamId> taken = 0;
    return stream_of(1 + (taken++ % (stream_count - 1)));
  }
  void synchronizeStream(const c10::Stream& stream) const override {
    rondo_emulated_synchronize(handle_of(stream.id()));
  }

  void record(void** event, const c10::Stream& stream, c10::DeviceIndex /*device*/,
              c10::EventFlag /*flag*/) const override {
    *event = rondo_emulated_record(handle_of(stream.id()));
  }
  void block(void* event, const c10::Stream& stream) const override {
    rondo_emulated_follow(handle_of(stream.id()), event);
  }
  bool queryEvent(void* event) const override { return rondo_emulated_has_happened(event); }
  void synchronizeEvent(void* event) const override {
    while (!queryEvent(event)) std::this_thread::sleep_for(std::chrono::microseconds{200});
  }
};

template <bool Pinned>
struct allocator final : c10::Allocator {
  c10::DataPtr allocate(std::size_t bytes) override {
    if (Pinned) return {std::memset(::operator new(bytes), 0xff, bytes), at::kCPU};
    return {rondo_emulated_allocate(0, std::max<std::size_t>(bytes, 1)), the_device()};
  }
  void copy_data(void* to, const void* from, std::size_t bytes) const override { default_copy_data(to, from, bytes); }
};

allocator<false> on_device;
allocator<true> pinned;

struct hooks final : at::PrivateUse1HooksInterface {
  [[nodiscard]] bool isBuilt() const override { return true; }
  [[nodiscard]] bool isAvailable() const override { return true; }
  [[nodiscard]] bool hasPrimaryContext(c10::DeviceIndex /*device*/) const override { return true; }
  [[nodiscard]] c10::Allocator* getPinnedMemoryAllocator() const override { return &pinned; }
};

void copy_bytes(void* to, const void* from, std::size_t bytes, bool waits) {
  if (bytes == 0) return;
  if (!waits) rondo_emulated_delay(handle_of(current));
  rondo_emulated_start_copy(to, from, bytes, handle_of(current));
  if (waits) rondo_emulated_synchronize(handle_of(current));
}

// A tensor on the host with the same strides and values.
at::Tensor mirror(const at::Tensor& tensor) {
  if (tensor.is_cpu()) return tensor;
  at::Tensor copy = at::empty_strided(tensor.sizes(), tensor.strides(), tensor.options().device(at::kCPU));
  copy_bytes(copy.data_ptr(), tensor.data_ptr(), copy.storage().nbytes(), true);
  return copy;
}

at::Tensor copy_from(const at::Tensor& from, const at::Tensor& to, bool non_blocking) {
  if (from.is_contiguous() && to.is_contiguous() && from.dtype() == to.dtype() && from.sizes() == to.sizes()) {
    copy_bytes(to.data_ptr(), from.data_ptr(), to.nbytes(), !non_blocking && from.is_cpu() != to.is_cpu());
    return to;
  }
  const at::Tensor result = mirror(to).copy_(mirror(from));
  if (!to.is_cpu()) copy_bytes(to.data_ptr(), result.data_ptr(), result.storage().nbytes(), true);
  return to;
}

at::Tensor empty_strided(c10::IntArrayRef sizes, c10::IntArrayRef strides, std::optional<at::ScalarType> type,
                         std::optional<at::Layout> /*layout*/, std::optional<at::Device> /*device*/,
                         std::optional<bool> /*pins*/) {
  return at::detail::empty_strided_generic(
      sizes, strides, &on_device, c10::DispatchKeySet{c10::DispatchKey::PrivateUse1}, c10::dtype_or_default(type));
}

at::Tensor empty(c10::IntArrayRef sizes, std::optional<at::ScalarType> type, std::optional<at::Layout> /*layout*/,
                 std::optional<at::Device> /*device*/, std::optional<bool> /*pins*/,
                 std::optional<at::MemoryFormat> format) {
  return at::detail::empty_generic(sizes, &on_device, c10::DispatchKeySet{c10::DispatchKey::PrivateUse1},
                                   c10::dtype_or_default(type), format);
}

at::Tensor copy_and_resize(const at::Tensor& from, const at::Tensor& to) {
  if (to.sizes() != from.sizes()) {
    const at::Tensor fresh = empty(from.sizes(), to.scalar_type(), {}, {}, {}, {});
    to.unsafeGetTensorImpl()->set_storage_keep_dtype(fresh.storage());
    to.unsafeGetTensorImpl()->set_sizes_contiguous(from.sizes());
  }
  return copy_from(from, to, false);
}

void on_the_cpu(const c10::OperatorHandle& op, torch::jit::Stack* stack) { at::native::cpu_fallback(op, stack); }

}  // namespace

extern "C" [[gnu::visibility("default")]] void* handle_of_stream(c10::StreamId id) { return handle_of(id); }

extern "C" [[gnu::visibility("default")]] void register_device() {
  c10::impl::registerDeviceGuard(kind, new runtime);
  c10::SetAllocator(kind, &on_device);
  at::RegisterPrivateUse1HooksInterface(new hooks);
  auto& operators =
      *new torch::Library{torch::Library::IMPL, "aten", c10::DispatchKey::PrivateUse1, __FILE__, __LINE__};
  operators.impl("empty.memory_format", empty);
  operators.impl("empty_strided", empty_strided);
  operators.impl("_copy_from", copy_from);
  operators.impl("_copy_from_and_resize", copy_and_resize);
  operators.impl("as_strided", at::native::as_strided_tensorimpl);
  operators.impl("view", at::native::view);
  operators.impl("_reshape_alias", at::native::_reshape_alias);
  auto& others = *new torch::Library{torch::Library::IMPL, "_", c10::DispatchKey::PrivateUse1, __FILE__, __LINE__};
  others.fallback(torch::CppFunction::makeFromBoxedFunction<&on_the_cpu>());
}
