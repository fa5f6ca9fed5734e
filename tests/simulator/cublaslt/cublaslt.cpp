// The simulated libcublasLt: one product of f32, f16 or bf16 into f32, with or without a bias.

#include <cublasLt.h>

#include <cstring>

#include "../cuda/driver.h"
#include "../engine/blas.h"

using namespace sim;
using namespace sim::cuda;

namespace {

struct Matmul {
  Precision precision;
  int32_t transposes[2] = {CUBLAS_OP_N, CUBLAS_OP_N};
  uint32_t epilogue = CUBLASLT_EPILOGUE_DEFAULT;
  const float* bias = nullptr;
};

// Of a column-major matrix, as it is stored.
struct Layout {
  cudaDataType type;
  size_t rows, columns, leading;

  size_t element_bytes() const { return type == CUDA_R_32F ? 4 : 2; }
  size_t elements() const { return (columns - 1) * leading + rows; }

  std::vector<float> widened(const std::byte* data) const {
    std::vector<float> floats(elements());
    for (size_t at = 0; at < floats.size(); at++) {
      uint32_t bits = 0;
      std::memcpy(&bits, data + at * element_bytes(), element_bytes());
      floats[at] = type == CUDA_R_16F ? float(__builtin_bit_cast(_Float16, uint16_t(bits)))
                                      : __builtin_bit_cast(float, type == CUDA_R_16BF ? bits << 16 : bits);
    }
    return floats;
  }

  Matrix<const float> over(const float* data, bool is_transposed) const {
    return is_transposed ? Matrix<const float>{data, leading, 1} : Matrix<const float>{data, 1, leading};
  }
};

Handles<Blas> handles{"cuBLASLt handle"};
Handles<Matmul> matmuls{"matmul descriptor"};
Handles<Layout> layouts{"matrix layout"};

template <class T>
void assign(T& attribute, const void* value, size_t bytes) {
  SIM_REQUIRE(bytes == sizeof attribute, "the attribute does not have %zu bytes", bytes);
  std::memcpy(&attribute, value, bytes);
}

}  // namespace

#define ENTER_LT_ALWAYS()                                    \
  if (check_process()) return CUBLAS_STATUS_NOT_INITIALIZED; \
  Entry call(__func__, Needs::context)

#define ENTER_LT()                                          \
  ENTER_LT_ALWAYS();                                        \
  if (call.status()) return CUBLAS_STATUS_EXECUTION_FAILED; \
  if (int status = call.injected_failure()) return cublasStatus_t(status)

cublasStatus_t cublasLtCreate(cublasLtHandle_t* handle) {
  ENTER_LT();
  Stream::check_unsafe_call();
  out(handle) = handles.add(std::make_shared<Blas>(Blas{call.context()}));
  return CUBLAS_STATUS_SUCCESS;
}

// The manual says that this synchronises the device.
cublasStatus_t cublasLtDestroy(cublasLtHandle_t handle) {
  ENTER_LT_ALWAYS();
  Stream::check_unsafe_call();
  await(call.lock, Stream::frontier_of(*handles[handle]->context));
  handles.remove(handle);
  return cublasStatus_t(call.injected_failure());
}

cublasStatus_t cublasLtMatmulDescCreate(cublasLtMatmulDesc_t* matmul, cublasComputeType_t sums,
                                        cudaDataType_t scale) {
  ENTER_LT();
  const bool tf32 = sums == CUBLAS_COMPUTE_32F_FAST_TF32;
  SIM_REQUIRE((tf32 || sums == CUBLAS_COMPUTE_32F) && scale == CUDA_R_32F, "only sums in f32 are simulated");
  out(matmul) = matmuls.add(std::make_shared<Matmul>(Matmul{tf32 ? Precision::tf32 : Precision::f32}));
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulDescSetAttribute(cublasLtMatmulDesc_t handle, cublasLtMatmulDescAttributes_t attribute,
                                              const void* value, size_t bytes) {
  ENTER_LT();
  Matmul& matmul = *matmuls[handle];
  switch (attribute) {
    case CUBLASLT_MATMUL_DESC_TRANSA: assign(matmul.transposes[0], value, bytes); break;
    case CUBLASLT_MATMUL_DESC_TRANSB: assign(matmul.transposes[1], value, bytes); break;
    case CUBLASLT_MATMUL_DESC_EPILOGUE: assign(matmul.epilogue, value, bytes); break;
    case CUBLASLT_MATMUL_DESC_BIAS_POINTER: assign(matmul.bias, value, bytes); break;
    default: violation("attribute %d is not simulated", attribute);
  }
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulDescDestroy(cublasLtMatmulDesc_t matmul) {
  ENTER_LT_ALWAYS();
  matmuls.remove(matmul);
  return cublasStatus_t(call.injected_failure());
}

cublasStatus_t cublasLtMatrixLayoutCreate(cublasLtMatrixLayout_t* layout, cudaDataType type, uint64_t rows,
                                          uint64_t columns, int64_t leading) {
  ENTER_LT();
  SIM_REQUIRE(type == CUDA_R_32F || type == CUDA_R_16F || type == CUDA_R_16BF, "type %d is not simulated", type);
  SIM_REQUIRE(rows > 0 && columns > 0 && leading >= int64_t(rows), "the sizes are out of range");
  out(layout) = layouts.add(std::make_shared<Layout>(Layout{type, rows, columns, size_t(leading)}));
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatrixLayoutDestroy(cublasLtMatrixLayout_t layout) {
  ENTER_LT_ALWAYS();
  layouts.remove(layout);
  return cublasStatus_t(call.injected_failure());
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t handle, cublasLtMatmulDesc_t description, const void* alpha,
                              const void* A, cublasLtMatrixLayout_t a_layout, const void* B,
                              cublasLtMatrixLayout_t b_layout, const void* beta, const void* C,
                              cublasLtMatrixLayout_t c_layout, void* D, cublasLtMatrixLayout_t d_layout,
                              const cublasLtMatmulAlgo_t* algorithm, void* workspace, size_t workspace_bytes,
                              cudaStream_t stream) {
  ENTER_LT();
  SIM_REQUIRE(handles[handle]->context == call.context(), "the handle is not of the current context");
  SIM_REQUIRE(C == D && c_layout == d_layout && !algorithm, "only a product in place, by any algorithm, is simulated");
  const Matmul matmul = *matmuls[description];
  const Layout a = *layouts[a_layout], b = *layouts[b_layout], d = *layouts[d_layout];
  const bool turns_a = matmul.transposes[0] != CUBLAS_OP_N, turns_b = matmul.transposes[1] != CUBLAS_OP_N;
  const size_t m = d.rows, n = d.columns, k = turns_a ? a.rows : a.columns;
  SIM_REQUIRE((turns_a ? a.columns : a.rows) == m && (turns_b ? b.rows : b.columns) == n &&
                  (turns_b ? b.columns : b.rows) == k,
              "the layouts do not agree");
  SIM_REQUIRE(a.type == b.type && d.type == CUDA_R_32F, "these types are not simulated");
  const bool has_bias = matmul.epilogue == CUBLASLT_EPILOGUE_BIAS;
  SIM_REQUIRE(has_bias || matmul.epilogue == CUBLASLT_EPILOGUE_DEFAULT, "this epilogue is not simulated");

  Work work;
  auto claim = [&](const void* pointer, size_t bytes, Mode mode) {
    // The library takes this for granted when it picks an algorithm itself.
    SIM_REQUIRE(address_of(pointer) % 256 == 0, "%p is not aligned to 256 bytes", pointer);
    Span span = kernel_span(*call.context(), address_of(pointer), bytes, mode);
    work.accesses.push_back(span.access);
    return span.data;
  };
  auto* left = claim(A, a.elements() * a.element_bytes(), Mode::read);
  auto* right = claim(B, b.elements() * b.element_bytes(), Mode::read);
  auto* result = reinterpret_cast<float*>(claim(D, d.elements() * 4, Mode::write));
  auto* bias = reinterpret_cast<float*>(has_bias ? claim(matmul.bias, m * 4, Mode::read) : nullptr);
  if (workspace_bytes) claim(workspace, workspace_bytes, Mode::write);
  const float scale = *static_cast<const float*>(alpha), keep = *static_cast<const float*>(beta);
  work.run = [=] {
    const Matrix<float> c{result, 1, d.leading};
    gemm(m, n, k, scale, a.over(a.widened(left).data(), turns_a), b.over(b.widened(right).data(), turns_b), keep, c,
         matmul.precision);
    for (size_t at = 0; bias && at < m * n; at++) c(at % m, at / m) += bias[at % m];
  };
  call.stream(stream)->submit(std::move(work));
  return CUBLAS_STATUS_SUCCESS;
}
