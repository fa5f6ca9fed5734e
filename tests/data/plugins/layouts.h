/* The two older descriptors, and every layout as compiled plug-ins have it. */

#include "extern_c_opr.h"

typedef void (*Release)(MGBOprDesc*);
typedef size_t (*Hash)(const MGBOprDesc*);
typedef int (*IsSame)(const MGBOprDesc*, const MGBOprDesc*);
typedef void (*Execute)(const MGBOprDesc*, const MGBTensor*, const MGBTensor*);
typedef void (*InferShape)(const MGBOprDesc*, const MGBTensorShape*, MGBTensorShape*);
typedef void (*InferDtype)(const MGBOprDesc*, const MGBDType*, MGBDType*);

typedef struct {
    size_t nr_input, nr_output;
    const char* type_name;
    Release release;
    Hash hash;
    IsSame is_same;
    Execute execute;
    InferShape infer_shape;
    void* user_data;
} DescV23;

typedef struct {
    uint32_t size, nr_output;
    const char* type_name;
    Release release;
    Hash hash;
    IsSame is_same;
    Execute execute;
    InferShape infer_shape;
    InferDtype infer_dtype;
    void* user_data;
} ShortDesc;

#define SIZE(type, bytes) typedef char type##_size[sizeof(type) == (bytes) ? 1 : -1];
#define AT(type, field, offset) typedef char type##_##field##_at[offsetof(type, field) == (offset) ? 1 : -1];

SIZE(MGBDType, 4)
SIZE(MGBTensorShape, 36) AT(MGBTensorShape, ndim, 0) AT(MGBTensorShape, shape, 4)
SIZE(MGBTensorLayout, 40) AT(MGBTensorLayout, dtype, 0) AT(MGBTensorLayout, shape, 4)
SIZE(MGBTensor, 48) AT(MGBTensor, layout, 0) AT(MGBTensor, data, 40)
SIZE(ExternDeviceTensor, 48) AT(ExternDeviceTensor, layout, 0) AT(ExternDeviceTensor, device_ptr, 40)
SIZE(MGBOprLoader, 16) AT(MGBOprLoader, name, 0) AT(MGBOprLoader, create_desc, 8)
SIZE(MGBExternCOprApi, 16)
AT(MGBExternCOprApi, register_loader, 0) AT(MGBExternCOprApi, unregister_loader, 8)

SIZE(ExternCOprParam, 64) AT(ExternCOprParam, extern_c_opr_dump_name, 0)
AT(ExternCOprParam, nr_input, 8) AT(ExternCOprParam, nr_output, 16)
AT(ExternCOprParam, input, 24) AT(ExternCOprParam, output, 32) AT(ExternCOprParam, device_id, 40)
AT(ExternCOprParam, extra_info, 48) AT(ExternCOprParam, extra_info_size, 56)

SIZE(DescV23, 72) AT(DescV23, nr_input, 0) AT(DescV23, nr_output, 8) AT(DescV23, type_name, 16)
AT(DescV23, release, 24) AT(DescV23, hash, 32) AT(DescV23, is_same, 40) AT(DescV23, execute, 48)
AT(DescV23, infer_shape, 56) AT(DescV23, user_data, 64)

#define V24(type) \
    AT(type, size, 0) AT(type, nr_output, 4) AT(type, type_name, 8) AT(type, release, 16) \
    AT(type, hash, 24) AT(type, is_same, 32) AT(type, execute, 40) AT(type, infer_shape, 48) \
    AT(type, infer_dtype, 56) AT(type, user_data, 64)
SIZE(ShortDesc, 72) V24(ShortDesc)
SIZE(MGBOprDesc, 80) V24(MGBOprDesc) AT(MGBOprDesc, dynamic_param, 72)
