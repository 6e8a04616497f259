#include "llm/weights.h"

#include <algorithm>

#include "core/error.h"

namespace whorl::llm {
namespace {

template <class Bits>
bool allFinite(std::span<const std::byte> bytes, Bits exponent) {
  int suspect = 0;
  for (size_t offset = 0; offset < bytes.size(); offset += sizeof(Bits)) {
    Bits bits;
    std::memcpy(&bits, &bytes[offset], sizeof bits);
    suspect |= (bits & exponent) == exponent;
  }
  return !suspect;
}

void requireFinite(Precision precision, std::span<const std::byte> bytes) {
  const bool finite = precision == Precision::f32
                          ? allFinite<uint32_t>(bytes, 0x7f800000)
                          : allFinite<uint16_t>(bytes, precision == Precision::f16 ? 0x7c00 : 0x7f80);
  if (!finite) throw Error("NON_FINITE", "It holds a weight that is not finite");
}

}  // namespace

std::byte* MatrixMemory::take(Backend& backend, size_t bytes) {
  constexpr size_t kLargestShared = 8 << 20, kLargestBlock = 64 << 20;
  if (bytes >= kLargestShared) return blocks_.emplace_back(backend, bytes).address();
  if (bytes > spare_.size()) {
    // Blocks double, so that a small model wastes little.
    const size_t size = std::clamp(shared_, bytes, kLargestBlock);
    spare_ = {blocks_.emplace_back(backend, size).address(), size};
    shared_ += size;
  }
  std::byte* const taken = spare_.data();
  spare_ = spare_.subspan(bytes);
  return taken;
}

void FrozenMatrix::append(Backend& backend, MatrixMemory& memory, Precision given, Precision stored,
                          std::span<const std::byte> rows) {
  const size_t rowBytes = inputs_.unpadded() * bytesOf(given), count = rows.size() / rowBytes;
  if (count * rowBytes != rows.size() || count > static_cast<size_t>(outputs_.unpadded() - stored_) ||
      (!empty() && stored != precision_)) {
    throw invalidArgument("rows", "the matrix's next whole rows", text(rows.size(), " bytes"));
  }
  if (stored != given && stored != Precision::bf16 && !isQuantized(stored))
    throw invalidArgument("The stored precision", "that of the rows, or BF16, or quantised", "another");
  requireFinite(given, rows);
  precision_ = stored;
  if (!data_) data_ = memory.take(backend, view().bytes());
  Buffer<std::byte> staged(backend, rows.size(), Fill::none);
  staged.upload(rows);
  backend.enqueue(StoreRows{view(), outputs_, inputs_, stored_, static_cast<int>(count), staged.address(), given});
  stored_ += static_cast<int>(count);
}

void FrozenVector::store(Backend& backend, std::span<const float> values) {
  requireFinite(Precision::f32, std::as_bytes(values));
  std::vector<float> padded(shape.width());
  for (int index = 0; index < shape.unpadded(); ++index) padded[shape.place(index)] = values[index] + offset;
  data = Buffer(backend, padded);
}

Weights::Weights(const Architecture& architecture) : architecture(architecture), layers(architecture.layers.size()) {
  const Padding hidden = architecture.hiddenShape(), vocab{1, architecture.vocab};
  const auto addMatrix = [&](const std::string& path, FrozenMatrix& matrix, Padding outputs, Padding inputs) {
    matrix = {outputs, inputs};
    matrices[path + ".weight"] = &matrix;
  };
  const auto addNorm = [&](const std::string& path, FrozenVector& norm, Padding shape) {
    norm.shape = shape;
    norm.offset = architecture.normOffset;
    vectors[path + ".weight"] = &norm;
    norms_.push_back(&norm);
  };
  addMatrix("model.embed_tokens", embedding, vocab, hidden);
  addNorm("model.norm", finalNorm, hidden);
  addMatrix("lm_head", lmHead, vocab, hidden);

  for (size_t index = 0; index < layers.size(); ++index) {
    const LayerSpec& spec = architecture.layers[index];
    const std::string prefix = text("model.layers.", index, ".");
    Layer& layer = layers[index];
    int places = 0;
    const auto addLinear = [&](const char* name, Linear& linear, Padding outputs, Padding inputs) {
      linear.name = prefix + name;
      addMatrix(linear.name, linear.weight, outputs, inputs);
      linear.bias.shape = outputs;
      linear.place = places++;
      vectors[linear.name + ".bias"] = &linear.bias;
      linears[linear.name] = &linear;
    };
    addNorm(prefix + "input_layernorm", layer.attentionNorm, hidden);
    addLinear("self_attn.q_proj", layer.query, spec.queryShape(), hidden);
    addLinear("self_attn.k_proj", layer.key, spec.keyShape(), hidden);
    addLinear("self_attn.v_proj", layer.value, spec.keyShape(), hidden);
    if (spec.qkNorm) {
      addNorm(prefix + "self_attn.q_norm", layer.queryNorm, {1, spec.headSize});
      addNorm(prefix + "self_attn.k_norm", layer.keyNorm, {1, spec.headSize});
    }
    addLinear("self_attn.o_proj", layer.output, hidden, spec.queryShape());
    addNorm(prefix + "post_attention_layernorm", spec.outputNorms ? layer.attentionOutputNorm : layer.mlpNorm, hidden);
    if (spec.outputNorms) {
      addNorm(prefix + "pre_feedforward_layernorm", layer.mlpNorm, hidden);
      addNorm(prefix + "post_feedforward_layernorm", layer.mlpOutputNorm, hidden);
    }
    addLinear("mlp.gate_proj", layer.gate, spec.mlpShape(), hidden);
    addLinear("mlp.up_proj", layer.up, spec.mlpShape(), hidden);
    addLinear("mlp.down_proj", layer.down, hidden, spec.mlpShape());
  }
}

bool Weights::complete() const {
  for (const auto& [name, matrix] : matrices) {
    if (!matrix->complete() && !(matrix == &lmHead && lmHead.empty())) return false;
  }
  return std::all_of(norms_.begin(), norms_.end(), [](const FrozenVector* norm) { return norm->data.size() > 0; });
}

}  // namespace whorl::llm
