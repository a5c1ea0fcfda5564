// Rows of text as aligned columns.
#pragma once

#include <array>
#include <ostream>
#include <string>
#include <vector>

namespace graft::cli {

template <size_t Columns>
void write_columns(std::ostream &out, const std::vector<std::array<std::string, Columns>> &rows) {
    std::array<size_t, Columns> widths{};
    for (const auto &row : rows)
        for (size_t column = 0; column < Columns; ++column)
            widths[column] = std::max(widths[column], row[column].size());
    for (const auto &row : rows) {
        for (size_t column = 0; column + 1 < Columns; ++column)
            out << row[column] << std::string(widths[column] + 2 - row[column].size(), ' ');
        out << row.back() << '\n';
    }
}

} // namespace graft::cli
