// Tensors on the device, as a PrivateUse1 backend. The CPU computes each op, and the device takes the credit.
#include <ATen/EmptyTensor.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/detail/PrivateUse1HooksInterface.h>
#include <ATen/ops/nonzero.h>
#include <c10/core/CPUAllocator.h>
#include <c10/core/impl/DeviceGuardImplInterface.h>
#include <torch/library.h>

#include <set>

#include "device.h"

namespace sim {
namespace {

const c10::Device kDevice(c10::kPrivateUse1, 0), kHost(c10::kCPU);
const c10::DispatchKeySet kKeys(c10::DispatchKey::PrivateUse1);
std::set<const void*> pinned;

struct Allocator : c10::Allocator {
  explicit Allocator(c10::Device device) : device(device) {}

  c10::DataPtr allocate(size_t bytes) override {
    void* memory = std::malloc(bytes + 1);
    std::lock_guard lock(mutex);
    if (device == kHost) pinned.insert(memory);
    return {memory, memory, release, device};
  }
  void copy_data(void* to, const void* from, size_t bytes) const override { default_copy_data(to, from, bytes); }

  static void release(void* memory) {
    std::lock_guard lock(mutex);
    pinned.erase(memory);
    std::free(memory);
  }

  c10::Device device;
};
Allocator device_allocator(kDevice), pinned_allocator(kHost);

struct Guard : c10::impl::NoOpDeviceGuardImpl<c10::kPrivateUse1> {
  c10::Device exchangeDevice(c10::Device) const override { return kDevice; }
  c10::Device getDevice() const override { return kDevice; }
  c10::Stream getStream(c10::Device) const noexcept override { return c10::Stream(c10::Stream::DEFAULT, kDevice); }
  c10::Stream getDefaultStream(c10::Device device) const override { return getStream(device); }
  c10::Stream exchangeStream(c10::Stream stream) const noexcept override { return stream; }
  void record(void**, const c10::Stream&, c10::DeviceIndex, c10::EventFlag) const override {}
  void block(void*, const c10::Stream&) const override {}
};
C10_REGISTER_GUARD_IMPL(PrivateUse1, Guard);

struct Hooks : at::PrivateUse1HooksInterface {
  bool isBuilt() const override { return true; }
  bool isAvailable() const override { return true; }
  bool hasPrimaryContext(c10::DeviceIndex) const override { return true; }
  at::Allocator* getPinnedMemoryAllocator() const override { return &pinned_allocator; }
  bool isPinnedPtr(const void* memory) const override {
    std::lock_guard lock(mutex);
    return pinned.count(memory);
  }
};

const bool registered = [] {
  c10::SetAllocator(c10::kPrivateUse1, &device_allocator);
  at::RegisterPrivateUse1HooksInterface(new Hooks);
  return true;
}();

// The same memory, said to be on `device`.
at::Tensor seen_on(c10::Device device, const at::Tensor& tensor) {
  auto* owner = new c10::Storage(tensor.storage());
  c10::DataPtr memory(owner->mutable_data(), owner, [](void* kept) { delete static_cast<c10::Storage*>(kept); }, device);
  c10::Allocator* allocator = device == kHost ? c10::GetCPUAllocator() : &device_allocator;
  auto alias = at::detail::make_tensor<c10::TensorImpl>(
      c10::Storage({}, owner->nbytes(), std::move(memory), allocator, true),
      device == kHost ? c10::DispatchKeySet(c10::DispatchKey::CPU) : kKeys, tensor.dtype());
  alias.unsafeGetTensorImpl()->set_sizes_and_strides(tensor.sizes(), tensor.strides(), tensor.storage_offset());
  return alias;
}

bool on_device(const at::Tensor& tensor) { return tensor.defined() && tensor.is_privateuseone(); }

void transfer(const at::Tensor& from, const at::Tensor& to, bool non_blocking) {
  if (on_device(from) && on_device(to)) return copy("DtoD (Device -> Device)", to.nbytes(), false);
  const std::string host = Hooks().isPinnedPtr((on_device(to) ? from : to).storage().data()) ? "Pinned" : "Pageable";
  copy(on_device(to) ? "HtoD (" + host + " -> Device)" : "DtoH (Device -> " + host + ")", to.nbytes(), !non_blocking);
}

at::Tensor copy_from(const at::Tensor& from, const at::Tensor& to, bool non_blocking) {
  transfer(from, to, non_blocking);
  at::DisableRecordFunctionGuard unseen;
  seen_on(kHost, to).copy_(seen_on(kHost, from));
  return to;
}

// What CUDA does for this op.
void act_out(const std::string& op) {
  if (op == "zero_") {
    Call("MemsetAsync").enqueue(Type::kMemset, "Memset (Device)", 2'000, {{"bytes", 4}});
  } else if (op != "_local_scalar_dense" && op != "resize_") {
    launch("sim_" + op + "_kernel");
  }
  if (op == "_local_scalar_dense" || op == "nonzero") copy("DtoH (Device -> Pinned)", 4, true);
}

void run_on_host(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  const auto& schema = op.schema();
  const c10::DispatchKeySet cpu(c10::DispatchKey::CPU);
  const c10::AliasInfo* alias = schema.returns().empty() ? nullptr : schema.returns()[0].alias_info();
  if (alias != nullptr && !alias->isWrite()) return op.redispatchBoxed(cpu, stack);  // a view touches no data

  std::vector<std::pair<at::Tensor, at::Tensor>> twins;
  const auto to_host = [&](const at::Tensor& tensor) {
    return on_device(tensor) ? twins.emplace_back(tensor, seen_on(kHost, tensor)).second : tensor;
  };
  for (auto value = stack->end() - schema.arguments().size(); value != stack->end(); ++value) {
    if (value->isTensor()) {
      *value = to_host(value->toTensor());
    } else if (value->isDevice()) {
      *value = kHost;
    } else if (value->isList()) {
      auto list = value->toList().copy();
      for (size_t at = 0; at < list.size(); ++at) {
        if (!list.get(at).isTensor()) continue;
        const at::Tensor tensor = list.get(at).toTensor();
        const bool is_mask = on_device(tensor) && tensor.scalar_type() == at::kBool;
        if (is_mask && schema.name().find("index") != std::string::npos) at::nonzero(tensor);
        list.set(at, to_host(tensor));
      }
      *value = list;
    }
  }
  act_out(schema.name().substr(schema.name().find("::") + 2));
  // The guard is slow while anything listens, and would distort the benchmark of `item`.
  std::optional<at::DisableRecordFunctionGuard> unseen;
  if (schema.name() != "aten::_local_scalar_dense") unseen.emplace();
  op.redispatchBoxed(cpu, stack);

  for (auto& [tensor, twin] : twins) {
    if (tensor.sizes() == twin.sizes()) continue;
    tensor.unsafeGetTensorImpl()->set_storage_keep_dtype(seen_on(kDevice, twin).storage());
    tensor.unsafeGetTensorImpl()->set_sizes_and_strides(twin.sizes(), twin.strides(), twin.storage_offset());
  }
  for (auto value = stack->end() - schema.returns().size(); value != stack->end(); ++value) {
    if (!value->isTensor() || !value->toTensor().defined()) continue;
    const at::Tensor result = value->toTensor();
    const auto known = std::find_if(twins.begin(), twins.end(), [&](auto& pair) { return pair.second.is_same(result); });
    *value = known != twins.end() ? known->first : seen_on(kDevice, result);
  }
}

using Dtype = std::optional<at::ScalarType>;
using Layout = std::optional<at::Layout>;
using Place = std::optional<at::Device>;

at::Tensor empty(at::IntArrayRef sizes, Dtype dtype, Layout, Place, std::optional<bool>,
                 std::optional<at::MemoryFormat> format) {
  return at::detail::empty_generic(sizes, &device_allocator, kKeys, c10::dtype_or_default(dtype), format);
}

at::Tensor empty_strided(at::IntArrayRef sizes, at::IntArrayRef strides, Dtype dtype, Layout, Place,
                         std::optional<bool>) {
  return at::detail::empty_strided_generic(sizes, strides, &device_allocator, kKeys, c10::dtype_or_default(dtype));
}

}  // namespace

TORCH_LIBRARY_IMPL(aten, PrivateUse1, library) {
  library.impl("empty.memory_format", empty);
  library.impl("empty_strided", empty_strided);
  library.impl("_copy_from", copy_from);
}

TORCH_LIBRARY_IMPL(_, PrivateUse1, library) {
  library.fallback(torch::CppFunction::makeFromBoxedFunction<&run_on_host>());
}

}  // namespace sim
