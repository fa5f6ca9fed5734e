/*
 * A sample plug-in: the loader "scale" multiplies one tensor of floats by the float in its blob.
 *
 *     cc -std=c99 -O2 -shared -fPIC scale.c -o libscale.so
 *     compnode operators --plugin libscale.so
 */

#include "extern_c_opr.h"

typedef struct Scale {
    MGBOprDesc desc; /* First, so that a pointer to it is one to the whole. */
    float factor;
} Scale;

static const float* factor_of(const MGBOprDesc* self) {
    return &((const Scale*)self)->factor;
}

static void release(MGBOprDesc* self) {
    free(self);
}

static size_t hash(const MGBOprDesc* self) {
    uint32_t bits;
    memcpy(&bits, factor_of(self), sizeof bits);
    return bits;
}

static int is_same(const MGBOprDesc* self, const MGBOprDesc* other) {
    return memcmp(factor_of(self), factor_of(other), sizeof(float)) == 0;
}

static void infer_shape(const MGBOprDesc* self, const MGBTensorShape* input,
                        MGBTensorShape* output) {
    (void)self;
    output[0] = input[0];
}

/* The interface has no way to report an error, but the host refuses a dtype that does not exist. */
static void infer_dtype(const MGBOprDesc* self, const MGBDType* input, MGBDType* output) {
    (void)self;
    output[0] = input[0] == MGB_DTYPE_FLOAT32 ? MGB_DTYPE_FLOAT32 : (MGBDType)(MGB_DTYPE_INT16 + 1);
}

static void execute(const MGBOprDesc* self, const MGBTensor* input, const MGBTensor* output) {
    const MGBTensorShape* shape = &input[0].layout.shape;
    const float factor = *factor_of(self), *x = (const float*)input[0].data;
    float* y = (float*)output[0].data;
    size_t count = 1;
    for (uint32_t axis = 0; axis < shape->ndim; ++axis) count *= shape->shape[axis];
    for (size_t i = 0; i < count; ++i) y[i] = x[i] * factor;
}

static MGBOprDesc* create_desc(size_t nr_input, const void* buf, size_t buf_len) {
    if (nr_input != 1 || buf_len != sizeof(float)) return NULL;
    Scale* scale = (Scale*)malloc(sizeof *scale);
    if (!scale) return NULL;
    memcpy(&scale->factor, buf, sizeof(float));
    mgb_init_opr_desc(&scale->desc, 1, "scale");
#define SET(function) scale->desc.function = function;
    MGB_OPR_DESC_FOREACH_MEM_FN(SET)
    SET(infer_dtype)
#undef SET
    return &scale->desc;
}

#ifdef __cplusplus
extern "C"
#endif
void MGB_C_OPR_INIT_FUNC(const MGBExternCOprApi* (*get_api)(int)) {
    const MGBExternCOprApi* api = get_api(MGB_EXTERN_C_OPR_VERSION);
    const MGBOprLoader loader = {"scale", create_desc};
    if (api) api->register_loader(&loader);
}
