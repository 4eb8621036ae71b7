{# A team of `team` invocations, a power of two, shares each of `rows` rows. Expects the quad type T. #}
shared T partial[THREADS];

// Teams are interleaved in fours, so that neighbouring invocations read neighbouring quads of a pack.
int teams_abreast() { return min(THREADS / team, 4); }
int member() { return modulo(divide(int(gl_LocalInvocationID.x), teams_abreast()), team); }
int row_number() {
    int abreast = teams_abreast();
    return divide(invocation(), abreast * team) * abreast + modulo(invocation(), abreast);
}

#define SUM(a, b) ((a) + (b))
#define PRODUCT(a, b) ((a) * (b))

// Combines `value` over the team, for all its members. The whole workgroup must come here.
// A short row's time is mostly that of its barriers, so each round combines up to RADIX values.
#define RADIX 8
#define COMBINE_TEAM(combine, value)                                                              \
    for (int count = team; count > 1; count = divide(count + RADIX - 1, RADIX)) {                 \
        int self = int(gl_LocalInvocationID.x), left = divide(count + RADIX - 1, RADIX);          \
        int first = self - (member() - (member() & left - 1)) * teams_abreast();                  \
        partial[self] = value;                                                                    \
        barrier();                                                                                \
        value = partial[first];                                                                   \
        [[unroll]] for (int n = 1; n < RADIX; n++)                                                \
            if (n < count) value = combine(value, partial[first + n * left * teams_abreast()]);   \
        barrier();                                                                                \
    }
