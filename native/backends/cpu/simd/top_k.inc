// The scan behind top-k selection, which passes over nearly every score.

template <int Block = kLanes / 2>
WHORL_INLINE uint32_t unionOfLanes(Ints bits) {
  bits |= bitsOf(interleave<Block, true>(fromBits(bits), fromBits(bits)));
  if constexpr (Block > 1) return unionOfLanes<Block / 2>(bits);
  return bits[0];
}

template <bool Masked>
Contenders nextContendersOf(const TopK& op, int first, int end, float bar) {
  const Ints laneBits = (Ints{} + 1) << laneIndices(LaneSequence{});
  for (; end - first >= Contenders::kSpan; first += Contenders::kSpan) {
    Ints found{};
    WHORL_UNROLL
    for (int offset = 0; offset < Contenders::kSpan; offset += kLanes) {
      Ints bits = load(op.scores + first + offset) <= bar ? Ints{} : laneBits << offset;
      if constexpr (Masked) bits = widen(op.mask + first + offset) == 0 ? Ints{} : bits;
      found |= bits;
    }
    if (const uint32_t bits = unionOfLanes(found)) return {first, bits};
  }
  uint32_t bits = 0;
  for (int index = first; index < end; ++index) {
    if (!(op.scores[index] <= bar) && (!Masked || op.mask[index])) bits |= 1u << (index - first);
  }
  return {first, bits};
}

Contenders nextContenders(const TopK& op, int first, int end, float bar) {
  return op.mask ? nextContendersOf<true>(op, first, end, bar) : nextContendersOf<false>(op, first, end, bar);
}
