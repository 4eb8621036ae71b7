{# A reduction over invocations of one workgroup, through the shared array `partial`. #}
#define SUM(a, b) ((a) + (b))
#define PRODUCT(a, b) ((a) * (b))
#ifndef RADIX
#define RADIX 8
#endif

// Combines `value` over `size` invocations, a power of two, and leaves the result with them all. They lie `stride`
// apart, and this one is number `rank` among them. The whole workgroup must come here. `Type` is that of `value`,
// and `Shared` that of the elements of `partial`.
// Each round combines up to RADIX values, which saves barriers. Until the last round, only as many invocations as
// there are results do any work, which saves reads of shared memory.
#define COMBINE(combine, value, Type, Shared, size, rank, stride)                                    \
    if (size > 1) {                                                                                  \
        int own = int(gl_LocalInvocationID.x), leader = own - rank * stride, count = size;           \
        partial[own] = Shared(value);                                                                \
        barrier();                                                                                   \
        for (; count > RADIX; count /= RADIX) {                                                      \
            int left = count / RADIX;                                                                \
            if (rank < left) {                                                                       \
                [[unroll]] for (int n = 1; n < RADIX; n++)                                           \
                    value = combine(value, Type(partial[own + n * left * stride]));                  \
                partial[own] = Shared(value);                                                        \
            }                                                                                        \
            barrier();                                                                               \
        }                                                                                            \
        value = Type(partial[leader]);                                                               \
        [[unroll]] for (int n = 1; n < RADIX; n++)                                                   \
            if (n < count) value = combine(value, Type(partial[leader + n * stride]));               \
        barrier();                                                                                   \
    }
