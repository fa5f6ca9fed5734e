/*
 * A plug-in that tells tests what the host does. Its loaders "v23", "short" and "long" each make
 * descriptors of that layout, allocated at their exact size.
 *
 * Each input gives an output with its axes and its elements reversed. A last output reports four
 * numbers: the calls so far, and the parameter's device_id, sum of extra_info and first input's int.
 */

#include <sched.h>

#include "layouts.h"

/* `broken` counts the promises that the host has broken. */
typedef struct {
    uint32_t created, released, executed, broken;
    uintptr_t input_address;
} Counts;

enum Fault {
    NONE, NULL_DESC, WRONG_SIZE, NO_RELEASE, NO_HASH, NO_IS_SAME, NO_EXECUTE, NO_INFER_SHAPE,
    NO_OUTPUTS, COUNTLESS_OUTPUTS, OTHER_INPUTS, NINE_DIMS, VAST, UNADDRESSABLE, BAD_DTYPE, NO_INFER_DTYPE
};

typedef struct {
    Counts* counts;
    uint32_t fault, hash, kind;
} Blob;

enum Layout { V23, SHORT, LONG };

typedef struct {
    Blob blob;
    enum Layout layout;
    size_t inputs;
    int32_t calls, is_busy;
} State;

#define COUNT(state, field) __atomic_fetch_add(&(state)->blob.counts->field, 1, __ATOMIC_SEQ_CST)
#define EXPECT(state, condition) ((void)((condition) || COUNT(state, broken)))

/* Every layout has user_data at one offset. */
static State* state_of(const MGBOprDesc* self) {
    void* state;
    memcpy(&state, (const char*)self + offsetof(ShortDesc, user_data), sizeof state);
    return state;
}

static size_t elements(State* state, const MGBTensorShape* shape) {
    size_t count = 1;
    for (uint32_t axis = 0; axis < MGB_TENSOR_MAX_NDIM; ++axis) {
        if (axis < shape->ndim) count *= shape->shape[axis];
        else EXPECT(state, shape->shape[axis] == 0);
    }
    return count;
}

static void release(MGBOprDesc* self) {
    COUNT(state_of(self), released);
    free(state_of(self));
    free(self);
}

static size_t hash(const MGBOprDesc* self) {
    return state_of(self)->blob.hash;
}

static int is_same(const MGBOprDesc* self, const MGBOprDesc* other) {
    State *a = state_of(self), *b = state_of(other);
    EXPECT(a, a->layout == b->layout);
    return a->blob.kind == b->blob.kind;
}

static void infer_shape(const MGBOprDesc* self, const MGBTensorShape* input, MGBTensorShape* output) {
    State* state = state_of(self);
    EXPECT(state, !__atomic_load_n(&state->is_busy, __ATOMIC_SEQ_CST));
    for (size_t i = 0; i < state->inputs; ++i) {
        elements(state, &input[i]);
        output[i].ndim = input[i].ndim;
        for (uint32_t axis = 0; axis < input[i].ndim; ++axis)
            output[i].shape[axis] = input[i].shape[input[i].ndim - 1 - axis];
    }
    output[state->inputs] = (MGBTensorShape){1, {4}};
    if (state->blob.fault == NINE_DIMS) output[0].ndim = 9;
    if (state->blob.fault == VAST) output[0] = (MGBTensorShape){2, {1 << 25, 1 << 25}};
    if (state->blob.fault == UNADDRESSABLE) output[0] = (MGBTensorShape){3, {~0u, ~0u, ~0u}};
}

static void infer_dtype(const MGBOprDesc* self, const MGBDType* input, MGBDType* output) {
    State* state = state_of(self);
    memcpy(output, input, state->inputs * sizeof *input);
    output[state->inputs] = state->blob.fault == BAD_DTYPE ? (MGBDType)5 : MGB_DTYPE_INT32;
}

static void execute(const MGBOprDesc* self, const MGBTensor* input, const MGBTensor* output) {
    State* state = state_of(self);
    EXPECT(state, !__atomic_exchange_n(&state->is_busy, 1, __ATOMIC_SEQ_CST));
    /* Invites another thread in. */
    sched_yield();
    COUNT(state, executed);
    state->blob.counts->input_address = (uintptr_t)input[0].data;
    for (size_t i = 0; i < state->inputs; ++i) {
        size_t size = mgb_get_dtype_size(input[i].layout.dtype);
        size_t count = elements(state, &input[i].layout.shape);
        EXPECT(state, output[i].layout.dtype == input[i].layout.dtype);
        EXPECT(state, elements(state, &output[i].layout.shape) == count);
        for (size_t at = 0; at < count; ++at)
            memcpy((char*)output[i].data + at * size, (char*)input[i].data + (count - 1 - at) * size, size);
    }

    int32_t report[4] = {++state->calls};
    const ExternCOprParam* param = state->layout == LONG ? self->dynamic_param : NULL;
    if (param) {
        report[1] = (int32_t)param->device_id;
        for (size_t i = 0; i < param->extra_info_size; ++i) report[2] += param->extra_info[i];
        if (param->nr_input) {
            report[3] = *(int32_t*)param->input[0].device_ptr;
            EXPECT(state, !memcmp(&param->input[0].layout, &input[0].layout, sizeof(MGBTensorLayout)));
        }
        if (param->nr_output) *(int32_t*)param->output[0].device_ptr = state->calls;
    }
    const MGBTensor* last = &output[state->inputs];
    for (int i = 0; i < 4; ++i) {
        if (last->layout.dtype == MGB_DTYPE_INT32) ((int32_t*)last->data)[i] = report[i];
        else ((float*)last->data)[i] = (float)report[i];
    }
    __atomic_store_n(&state->is_busy, 0, __ATOMIC_SEQ_CST);
}

#define FILL(desc) \
    (desc)->type_name = "probe"; \
    (desc)->release = blob.fault == NO_RELEASE ? NULL : release; \
    (desc)->hash = blob.fault == NO_HASH ? NULL : hash; \
    (desc)->is_same = blob.fault == NO_IS_SAME ? NULL : is_same; \
    (desc)->execute = blob.fault == NO_EXECUTE ? NULL : execute; \
    (desc)->infer_shape = blob.fault == NO_INFER_SHAPE ? NULL : infer_shape; \
    (desc)->user_data = state;

/* What the host cannot release. */
static void* abandoned;

__attribute__((destructor)) static void free_abandoned(void) {
    free(abandoned);
}

static MGBOprDesc* create(enum Layout layout, size_t inputs, const void* buf, size_t len) {
    Blob blob;
    if (len != sizeof blob) return NULL;
    memcpy(&blob, buf, len);
    if (blob.fault == NULL_DESC) return NULL;
    if (blob.fault == WRONG_SIZE) {
        /* There is nothing after the size for the host to read. */
        free(abandoned);
        *(uint32_t*)(abandoned = malloc(4)) = 4;
        return abandoned;
    }
    State* state = NULL;
    void* desc = calloc(1, layout == LONG ? sizeof(MGBOprDesc) : sizeof(ShortDesc));
    if (blob.fault == NO_RELEASE) {
        free(abandoned);
        abandoned = desc;
    } else {
        *(state = malloc(sizeof *state)) = (State){blob, layout, inputs, 0, 0};
        COUNT(state, created);
    }
    size_t outputs = blob.fault == NO_OUTPUTS ? 0 : inputs + 1;
    if (layout == V23) {
        DescV23* old = desc;
        old->nr_input = inputs + (blob.fault == OTHER_INPUTS);
        old->nr_output = outputs + (blob.fault == COUNTLESS_OUTPUTS ? (size_t)1 << 32 : 0);
        FILL(old)
    } else {
        ShortDesc* new = desc;
        new->size = layout == LONG ? sizeof(MGBOprDesc) : sizeof(ShortDesc);
        new->nr_output = blob.fault == COUNTLESS_OUTPUTS ? ~0u : (uint32_t)outputs;
        new->infer_dtype = blob.fault == NO_INFER_DTYPE ? NULL : infer_dtype;
        FILL(new)
    }
    return desc;
}

static MGBOprDesc* create_v23(size_t n, const void* buf, size_t len) { return create(V23, n, buf, len); }
static MGBOprDesc* create_short(size_t n, const void* buf, size_t len) { return create(SHORT, n, buf, len); }
static MGBOprDesc* create_long(size_t n, const void* buf, size_t len) { return create(LONG, n, buf, len); }

/* It registers its loaders only if the table answers as it should. */
void MGB_C_OPR_INIT_FUNC(const MGBExternCOprApi* (*get_api)(int)) {
    const MGBExternCOprApi *old = get_api(0x23), *new = get_api(0x24);
    char name[] = "passing";
    int is_right = !get_api(0x22) && !get_api(0x25) && !get_api(-1)
        && new->register_loader(&(MGBOprLoader){name, create_long}) == 1
        && (name[0] = 'm', old->register_loader(&(MGBOprLoader){"passing", create_v23}) == 0)
        && old->unregister_loader("passing") == 1
        && new->unregister_loader("passing") == 0
        && new->unregister_loader(NULL) == 0
        && new->register_loader(NULL) == 0
        && new->register_loader(&(MGBOprLoader){NULL, create_long}) == 0
        && new->register_loader(&(MGBOprLoader){"", create_long}) == 0
        && new->register_loader(&(MGBOprLoader){"a:b", create_long}) == 0
        && new->register_loader(&(MGBOprLoader){"\xff", create_long}) == 0
        && new->register_loader(&(MGBOprLoader){"idle", NULL}) == 0;
    if (!is_right) return;
    old->register_loader(&(MGBOprLoader){"v23", create_v23});
    new->register_loader(&(MGBOprLoader){"short", create_short});
    new->register_loader(&(MGBOprLoader){"long", create_long});
}
