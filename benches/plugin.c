/* The sample plug-in, and a loop that calls it as a host would if it did nothing else. */

#include "../bindings/c/scale.c"

/* Runs a chain of descriptors on four floats, which it gives back in place. */
void run_bare(MGBOprDesc* const* chain, size_t length, float* values) {
    float other[4];
    const MGBTensorLayout layout = {MGB_DTYPE_FLOAT32, {1, {4}}};
    const MGBTensor tensors[2] = {{layout, values}, {layout, other}};
    for (size_t i = 0; i < length; ++i) chain[i]->execute(chain[i], &tensors[i % 2], &tensors[1 - i % 2]);
    if (length % 2) memcpy(values, other, sizeof other);
}

MGBOprDesc* create_bare(float factor) {
    return create_desc(1, &factor, sizeof factor);
}
