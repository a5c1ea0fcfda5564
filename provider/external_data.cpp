#include "provider/external_data.hpp"

#include <utility>

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

namespace graft::provider {

std::optional<host_tensor_t> map_again(const host_tensor_t &tensor, const file_place_t &place) {
    const int64_t bytes = std::ssize(tensor.bytes());
    std::error_code error;
    const uintmax_t file_bytes = std::filesystem::file_size(place.file, error);
    if (error || place.offset < 0 || std::cmp_less(file_bytes, place.offset + bytes))
        return std::nullopt;
    // The kernels want each element on a multiple of its size.
    if (place.offset % bytes_of(tensor.type, 1) != 0) return std::nullopt;

    const int64_t lead = place.offset % sysconf(_SC_PAGESIZE);
    const int file = open(place.file.c_str(), O_RDONLY | O_CLOEXEC);
    if (file < 0) return std::nullopt;
    void *pages = mmap(nullptr, lead + bytes, PROT_READ, MAP_PRIVATE, file, place.offset - lead);
    close(file);
    if (pages == MAP_FAILED) return std::nullopt;

    const std::shared_ptr<void> mapping(pages, [=](void *first) { munmap(first, lead + bytes); });
    return host_tensor_t{
        tensor.type, tensor.dims, {mapping, static_cast<std::byte *>(pages) + lead}};
}

} // namespace graft::provider
