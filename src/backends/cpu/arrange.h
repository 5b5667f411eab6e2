#pragma once

#include <memory>

#include "backends/cpu/workers.h"
#include "tensor/panel.h"

// Matmuls read rows. A panel that is stored otherwise is arranged into a working form first.
namespace pintpot::cpu {

/// Null if matmuls read the matrix as it is stored. The forms are plain rows, rows of 4-bit or 8-bit codes with the
/// columns sorted by group, and for `int8_matmuls` I8 codes with a scale for each row. Only the last changes a weight.
std::shared_ptr<const Encoding> working_form(const StoredMatrix& matrix, bool int8_matmuls);

uint64_t arranged_bytes(const StoredMatrix& matrix, const Encoding& form, size_t rows, size_t columns);

/// `memory` holds arranged_bytes(). If it `continues`, the memory last held other rows of the same columns.
Panel arrange(const Panel& stored, const Encoding& form, std::byte* memory, bool continues, const Workers& workers);

}  // namespace pintpot::cpu
