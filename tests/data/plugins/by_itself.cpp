// The sample as C++, with no init function to find: an object registers it, and withdraws it at exit.

#define MGB_C_OPR_INIT_FUNC register_sample
#include "layouts.h"
#include "scale.c"

static struct Registration {
    Registration() { register_sample(mgb_get_extern_c_opr_api_versioned); }
    ~Registration() { mgb_get_extern_c_opr_api()->unregister_loader("scale"); }
} registration;
