#include "harness/storage.hpp"

#include <cstdlib>
#include <cstring>

#include <sys/mman.h>
#include <unistd.h>

namespace graft::harness {
namespace {

constexpr std::byte pattern{0xFF};

/// Calls `use` with a value of the C++ type that holds an element. 8-bit floats pass for bytes.
template <class Use>
void with_element_type(data_type_t type, const Use &use) {
    switch (type) {
    case dnnl_f32: return use(float{});
    case dnnl_bf16: return use(__bf16{});
    case dnnl_f16: return use(_Float16{});
    case dnnl_s64: return use(int64_t{});
    case dnnl_s32: return use(int32_t{});
    case dnnl_s8: return use(int8_t{});
    default: return use(uint8_t{});
    }
}

} // namespace

storage_t::storage_t(const logical_tensor_t &description, bool guarded, size_t opaque_bytes)
    : description_(description) {
    const dims_t dims = dims_of(description), strides = strides_of(description);
    shape_.assign(dims.begin(), dims.end());
    strides_.assign(strides.begin(), strides.end());
    size_ = strides.size() == dims.size()
                ? tensor_t{description.data_type, dims, strides}.span_bytes()
                : opaque_bytes;

    const int64_t page = sysconf(_SC_PAGESIZE),
                  room = round_up(static_cast<int64_t>(size_) + 64, page);
    void *block = mmap(nullptr, room + 2 * page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (block == MAP_FAILED) throw std::bad_alloc();
    block_.reset(static_cast<std::byte *>(block) + page,
                 [=](std::byte *) { munmap(block, room + 2 * page); });
    if (mprotect(block_.get(), room, PROT_READ | PROT_WRITE) != 0) throw std::bad_alloc();
    std::fill_n(block_.get(), room, pattern);
    data_ = block_.get() + (guarded ? room - size_ : 64);
}

void storage_t::write(function_ref_t<double()> next) const {
    if (bits_of(description_.data_type) == 4) {
        for_each_offset(shape_, strides_, [&](int64_t offset) {
            const int64_t shift = offset % 2 * 4;
            const auto nibble = static_cast<std::byte>(static_cast<int>(next()) & 15);
            data_[offset / 2] = (data_[offset / 2] & std::byte{0xF0} >> shift) | nibble << shift;
        });
        return;
    }
    with_element_type(description_.data_type, [&]<class T>(T) {
        using via_t = std::conditional_t<std::is_integral_v<T>, int64_t, float>;
        for_each_offset(shape_, strides_, [&](int64_t offset) {
            reinterpret_cast<T *>(data_)[offset] = static_cast<T>(static_cast<via_t>(next()));
        });
    });
}

array_t storage_t::read() const {
    array_t array{shape_};
    array.values.reserve(count_of(shape_));
    if (bits_of(description_.data_type) == 4) {
        for_each_offset(shape_, strides_, [&](int64_t offset) {
            const int nibble = std::to_integer<int>(data_[offset / 2] >> (offset % 2 * 4)) & 15;
            array.values.push_back(description_.data_type == dnnl_s4 && nibble > 7 ? nibble - 16
                                                                                   : nibble);
        });
        return array;
    }
    if (description_.data_type == dnnl_f8_e4m3 || description_.data_type == dnnl_f8_e5m2) {
        for_each_offset(shape_, strides_, [&](int64_t offset) {
            const int byte = std::to_integer<int>(data_[offset]), steps = byte & 0x7F;
            array.values.push_back(byte == steps ? steps : -steps);
        });
        return array;
    }
    with_element_type(description_.data_type, [&]<class T>(T) {
        using via_t = std::conditional_t<std::is_integral_v<T>, double, float>;
        for_each_offset(shape_, strides_, [&](int64_t offset) {
            array.values.push_back(static_cast<via_t>(reinterpret_cast<const T *>(data_)[offset]));
        });
    });
    return array;
}

bool storage_t::surroundings_are_intact() const {
    std::vector<std::byte> bytes(block_.get(), data_ + size_);
    std::byte *first = bytes.data() + (data_ - block_.get());
    const int64_t bits = bits_of(description_.data_type);
    for_each_offset(shape_, strides_, [&](int64_t offset) {
        std::fill_n(first + offset * bits / 8, ceil_div(bits, 8), pattern);
    });
    return std::ranges::count(bytes, pattern) == std::ssize(bytes);
}

} // namespace graft::harness
