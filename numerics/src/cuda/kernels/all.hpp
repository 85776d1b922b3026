// The body of every kernel.
#pragma once

#include "cuda/kernels/arrays.hpp"
#include "cuda/kernels/batch.hpp"
#include "cuda/kernels/blocks.hpp"
#include "cuda/kernels/low_float.hpp"
#include "cuda/kernels/move.hpp"
#include "cuda/kernels/products.hpp"
#include "cuda/kernels/table.hpp"
