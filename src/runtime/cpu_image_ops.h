#pragma once

#include "runtime/cpu_ops.h"

namespace pintpot {

void run(const op::Pixels& op, const Step& step);
void run(const op::ScalesAndShifts& op, const Step& step);
void run(const op::ConvolveGrid& op, const Step& step);
void run(const op::MaxPool& op, const Step& step);
void run(const op::GridSinusoids& op, const Step& step);

}  // namespace pintpot
