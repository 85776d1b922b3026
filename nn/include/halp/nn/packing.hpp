/// \file
/// Batches of sequences with their padding taken out.
#pragma once

#include "halp/nn/loss.hpp"

namespace halp {

/// The same sequences, with the same loss, and about half the work on real sentences.
///
/// `padded` holds word ids [steps, sequences], and targets in that order with -1 after each
/// sequence's end. The result holds ids [tokens, 1]: step by step, the words of the sequences that
/// are still running, longest first. Batch::widths counts those.
/// \throws InputError if the shapes disagree, or no target counts.
Batch pack_sequences(Engine& engine, const Batch& padded);

}  // namespace halp
