/*
 * Operator plug-ins for compnode, in C99 or C++.
 *
 * The names and layouts are those of version 0x24 of MegEngine's extern C operator interface, so
 * that one source, or one binary, serves both. docs/plugins.md says what the host promises.
 *
 * A plug-in registers a loader. For each operator of a model whose name selects that loader, the
 * loader makes a descriptor, and the host calls the descriptor's functions. No exception may leave
 * any of them.
 */

#ifndef COMPNODE_EXTERN_C_OPR_H
#define COMPNODE_EXTERN_C_OPR_H

#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#define MGB_EXTERN_C_OPR_VERSION 0x24
#define MGB_TENSOR_MAX_NDIM 8

/*
 * The host calls this function of the library, if it has one, with the getter:
 *
 *     void MGB_C_OPR_INIT_FUNC(const MGBExternCOprApi* (*get_api)(int version));
 *
 * It must be exported, with C linkage. Define the macro to give it another name.
 */
#ifndef MGB_C_OPR_INIT_FUNC
#define MGB_C_OPR_INIT_FUNC mgb_c_opr_init
#endif

/* That name as a string. */
#define MGB_C_OPR_INIT_FUNC_STR INIT_FUNC(MGB_C_OPR_INIT_FUNC)
#define INIT_FUNC(macro) INIT_FUNCS(macro)
#define INIT_FUNCS(name) #name

#ifdef __cplusplus
extern "C" {
#endif

typedef enum MGBDType {
    MGB_DTYPE_FLOAT32 = 0,
    MGB_DTYPE_INT32 = 1,
    MGB_DTYPE_UINT8 = 2,
    MGB_DTYPE_FLOAT16 = 3,
    MGB_DTYPE_INT16 = 4
} MGBDType;

/* Sizes, outermost first. Those after the first `ndim` are zero. */
typedef struct MGBTensorShape {
    uint32_t ndim;
    uint32_t shape[MGB_TENSOR_MAX_NDIM];
} MGBTensorShape;

typedef struct MGBTensorLayout {
    uint32_t dtype; /* An MGBDType. */
    MGBTensorShape shape;
} MGBTensorLayout;

/* A dense, row-major array in host memory, lent for one call. An input must not be written to. */
typedef struct MGBTensor {
    MGBTensorLayout layout;
    void* data;
} MGBTensor;

/* A tensor on the plug-in's own device. The host never follows the pointer. */
typedef struct ExternDeviceTensor {
    MGBTensorLayout layout;
    void* device_ptr;
} ExternDeviceTensor;

/* What a program tells one operator of one sequence, beside its tensors. */
typedef struct ExternCOprParam {
    const char* extern_c_opr_dump_name; /* The name that selected the operator, or null. */
    size_t nr_input;                    /* 0, or as many as the operator has. */
    size_t nr_output;                   /* Likewise. */
    ExternDeviceTensor* input;
    ExternDeviceTensor* output;
    size_t device_id;
    uint8_t* extra_info;
    size_t extra_info_size;
} ExternCOprParam;

/*
 * One operator. Start it with mgb_init_opr_desc; every function but infer_dtype must then be set.
 * Calls on one descriptor take turns, but may come from any thread.
 */
typedef struct MGBOprDesc {
    uint32_t size; /* sizeof(MGBOprDesc) */
    uint32_t nr_output;
    const char* type_name;

    /* The last call, made exactly once. */
    void (*release)(struct MGBOprDesc* self);

    /* Two of one name on the same inputs become one if their hashes agree and is_same is not 0. */
    size_t (*hash)(const struct MGBOprDesc* self);
    int (*is_same)(const struct MGBOprDesc* self, const struct MGBOprDesc* other);

    /* Fills the outputs, which the host has allocated. */
    void (*execute)(const struct MGBOprDesc* self, const MGBTensor* input, const MGBTensor* output);

    /* The outputs' shapes may depend on the inputs' shapes alone. */
    void (*infer_shape)(const struct MGBOprDesc* self, const MGBTensorShape* input,
                        MGBTensorShape* output);

    /* If this is null, the inputs must share one dtype, which the outputs have too. */
    void (*infer_dtype)(const struct MGBOprDesc* self, const MGBDType* input, MGBDType* output);

    void* user_data;

    /* Set by the host during execute, if the sequence that is running has a parameter. */
    ExternCOprParam* dynamic_param;
} MGBOprDesc;

/* Applies a macro to the name of each function that a descriptor must have. */
#define MGB_OPR_DESC_FOREACH_MEM_FN(apply) \
    apply(release) apply(hash) apply(is_same) apply(execute) apply(infer_shape)

typedef struct MGBOprLoader {
    /* It makes the operators that are called this, or this followed by a colon and anything. */
    const char* name;

    /* Gives null to refuse. The blob may be at any alignment; copy what you keep of it. */
    MGBOprDesc* (*create_desc)(size_t nr_input, const void* buf, size_t buf_len);
} MGBOprLoader;

typedef struct MGBExternCOprApi {
    /* Copies the loader and gives 1; or 0 if its name is taken, is empty or has a colon. */
    int (*register_loader)(const MGBOprLoader* loader);

    /* Gives 1 if there was a loader of this name, and otherwise 0. */
    int (*unregister_loader)(const char* name);
} MGBExternCOprApi;

/*
 * The getter, which gives null for a version that the host lacks. A plug-in that calls it by name
 * loads only into a program that exports it.
 */
#ifdef __GNUC__
__attribute__((visibility("default")))
#endif
const MGBExternCOprApi* mgb_get_extern_c_opr_api_versioned(int version);

#ifdef __cplusplus
}
#endif

static inline const MGBExternCOprApi* mgb_get_extern_c_opr_api(void) {
    return mgb_get_extern_c_opr_api_versioned(MGB_EXTERN_C_OPR_VERSION);
}

/* Bytes per element. */
static inline size_t mgb_get_dtype_size(MGBDType dtype) {
    if (dtype == MGB_DTYPE_FLOAT32 || dtype == MGB_DTYPE_INT32) return 4;
    if (dtype == MGB_DTYPE_FLOAT16 || dtype == MGB_DTYPE_INT16) return 2;
    if (dtype != MGB_DTYPE_UINT8) abort();
    return 1;
}

/* Leaves every pointer but the name null. */
static inline void mgb_init_opr_desc(MGBOprDesc* desc, uint32_t nr_output, const char* type_name) {
    memset(desc, 0, sizeof *desc);
    desc->size = (uint32_t)sizeof *desc;
    desc->nr_output = nr_output;
    desc->type_name = type_name;
}

#endif
