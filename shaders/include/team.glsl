{# A team of `team` invocations, a power of two, shares each of `rows` rows. Expects the quad type T.
   SHARE is what its members exchange: T, or one lane of it where all four are equal. #}
#ifndef SHARE
#define SHARE T
#endif
shared SHARE partial[THREADS];

// Teams are interleaved in fours, so that neighbouring invocations read neighbouring quads of a pack.
// Shifts stand for divisions, as in a plan for many shapes the team's size is no constant.
int teams_abreast() { return min(THREADS >> findLSB(team), 4); }
int member() { return int(gl_LocalInvocationID.x) >> findLSB(teams_abreast()) & team - 1; }
int row_number() {
    int abreast = teams_abreast();
    return (invocation() >> findLSB(abreast * team)) * abreast + (invocation() & abreast - 1);
}

#define SUM(a, b) ((a) + (b))
#define PRODUCT(a, b) ((a) * (b))

// Combines `value` over the team, for all its members. The whole workgroup must come here.
// Each round combines up to RADIX values, which saves barriers. Until the last round, only as many members as
// there are results do any work, which saves reads of shared memory.
#define RADIX 8
#define COMBINE_TEAM(combine, value)                                                                      \
    if (team > 1) {                                                                                       \
        int self = int(gl_LocalInvocationID.x), leader = self - member() * teams_abreast(), count = team; \
        partial[self] = SHARE(value);                                                                     \
        barrier();                                                                                        \
        for (; count > RADIX; count /= RADIX) {                                                           \
            int left = count / RADIX;                                                                     \
            if (member() < left) {                                                                        \
                [[unroll]] for (int n = 1; n < RADIX; n++)                                                \
                    value = combine(value, T(partial[self + n * left * teams_abreast()]));                \
                partial[self] = SHARE(value);                                                             \
            }                                                                                             \
            barrier();                                                                                    \
        }                                                                                                 \
        value = T(partial[leader]);                                                                       \
        [[unroll]] for (int n = 1; n < RADIX; n++)                                                        \
            if (n < count) value = combine(value, T(partial[leader + n * teams_abreast()]));              \
        barrier();                                                                                        \
    }
