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
#define COMBINE_TEAM(combine, value)                                                          \
    if (team > 1) {                                                                           \
        int self = int(gl_LocalInvocationID.x);                                               \
        partial[self] = value;                                                                \
        barrier();                                                                            \
        for (int distance = team / 2; distance > 0; distance /= 2) {                          \
            if (member() < distance)                                                          \
                partial[self] = combine(partial[self], partial[self + distance * teams_abreast()]); \
            barrier();                                                                        \
        }                                                                                     \
        value = partial[self - member() * teams_abreast()];                                   \
        barrier();                                                                            \
    }
