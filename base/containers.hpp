// Short names for the Boost types that keep compile and execute off the heap.
#pragma once

#include <algorithm>
#include <cstddef>
#include <span>

#include <boost/compat/function_ref.hpp>
#include <boost/container/small_vector.hpp>

namespace graft {

template <class T, std::size_t InlineCapacity = 8>
using small_vector_t = boost::container::small_vector<T, InlineCapacity>;

template <class Signature>
using function_ref_t = boost::compat::function_ref<Signature>;

/// Boost's small_vector has pointer-like iterators that `std::span` does not take.
template <class T, std::size_t InlineCapacity>
std::span<const T> span_of(const small_vector_t<T, InlineCapacity> &items) {
    return {items.data(), items.size()};
}

template <class Range, class T>
bool contains(const Range &range, const T &value) {
    return std::find(range.begin(), range.end(), value) != range.end();
}

/// Appends the value unless it is there already, and says whether it did.
template <class Range, class T>
bool add_once(Range &range, const T &value) {
    if (contains(range, value)) return false;
    range.push_back(value);
    return true;
}

/// Erases the first element with that value, which has to be there.
template <class Range, class T>
void remove_from(Range &range, const T &value) {
    range.erase(std::find(range.begin(), range.end(), value));
}

} // namespace graft
