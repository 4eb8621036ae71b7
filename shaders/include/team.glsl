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

{% include "include/combine.glsl" %}

#define COMBINE_TEAM(combine, value) COMBINE(combine, value, T, SHARE, team, member(), teams_abreast())
