// The two functions that the library exports, and the factory of providers behind them.
#include "provider/execution_provider.hpp"
#include "provider/guard.hpp"

namespace graft::provider {
namespace {

options_t options_of(const OrtSessionOptions *session_options) {
    OrtKeyValuePairs *entries = nullptr;
    Ort::ThrowOnError(Ort::GetApi().GetSessionOptionsConfigEntries(session_options, &entries));
    const auto pairs = Ort::KeyValuePairs(entries).GetKeyValuePairs();
    return options_t::parse({pairs.begin(), pairs.end()});
}

OrtStatus *offer_the_cpu(OrtEpFactory *factory, const OrtHardwareDevice *const *devices,
                         size_t device_count, OrtEpDevice **offers, size_t room,
                         size_t *offer_count) noexcept {
    *offer_count = 0;
    for (const OrtHardwareDevice *device : std::span(devices, device_count)) {
        if (room == 0 || Ort::ConstHardwareDevice(device).Type() != OrtHardwareDeviceType_CPU)
            continue;
        OrtStatus *status =
            Ort::GetEpApi().CreateEpDevice(factory, device, nullptr, nullptr, offers);
        if (status == nullptr) *offer_count = 1;
        return status;
    }
    return nullptr;
}

OrtEpFactory make_factory() {
    OrtEpFactory factory{.ort_version_supported = ORT_API_VERSION};
    factory.GetName = [](const OrtEpFactory *) noexcept { return provider_name; };
    factory.GetVendor = [](const OrtEpFactory *) noexcept { return "Graft"; };
    factory.GetVendorId = [](const OrtEpFactory *) noexcept { return uint32_t{0}; };
    factory.GetVersion = [](const OrtEpFactory *) noexcept { return GRAFT_VERSION; };
    factory.GetSupportedDevices = offer_the_cpu;
    factory.CreateEp = [](OrtEpFactory *, const OrtHardwareDevice *const *,
                          const OrtKeyValuePairs *const *, size_t, const OrtSessionOptions *options,
                          const OrtLogger *, OrtEp **provider) noexcept {
        return guarded([&] {
            *provider = std::make_unique<execution_provider_t>(options_of(options)).release();
        });
    };
    factory.ReleaseEp = [](OrtEpFactory *, OrtEp *provider) noexcept {
        delete static_cast<execution_provider_t *>(provider);
    };

    // Tensors are in the session's own memory, and work is done when a call returns.
    factory.CreateAllocator = [](OrtEpFactory *, const OrtMemoryInfo *, const OrtKeyValuePairs *,
                                 OrtAllocator **allocator) noexcept -> OrtStatus * {
        *allocator = nullptr;
        return nullptr;
    };
    factory.ReleaseAllocator = [](OrtEpFactory *, OrtAllocator *) noexcept {};
    factory.CreateDataTransfer = [](OrtEpFactory *,
                                    OrtDataTransferImpl **transfer) noexcept -> OrtStatus * {
        *transfer = nullptr;
        return nullptr;
    };
    factory.IsStreamAware = [](const OrtEpFactory *) noexcept { return false; };
    return factory;
}

} // namespace
} // namespace graft::provider

// NOLINTBEGIN(readability-identifier-naming): ONNX Runtime looks these names up.

extern "C" [[gnu::visibility("default")]] OrtStatus *
CreateEpFactories(const char * /*registered_name*/, const OrtApiBase *base,
                  const OrtLogger * /*logger*/, OrtEpFactory **factories, size_t room,
                  size_t *count) {
    using namespace graft;
    const OrtApi *api = base->GetApi(ORT_API_VERSION);
    if (api == nullptr)
        return base->GetApi(1)->CreateStatus(ORT_FAIL, "Graft needs ONNX Runtime 1.24 or later");
    Ort::InitApi(api);
    return provider::guarded([&] {
        require(room >= 1, "there is no room for Graft's factory");
        // This cache serves the provider alone, and an entry goes with its session.
        if (!constant_cache_t::instance().enabled()) core::set_constant_cache_bytes(SIZE_MAX);
        factories[0] = new OrtEpFactory(provider::make_factory());
        *count = 1;
    });
}

extern "C" [[gnu::visibility("default")]] OrtStatus *ReleaseEpFactory(OrtEpFactory *factory) {
    delete factory;
    return nullptr;
}

// NOLINTEND(readability-identifier-naming)
