{#
Shares `rows` rows out among the invocations: each row gets `row_threads` of them, a power of two, all in one
workgroup. They need not be a subgroup. define_rows in compiler/kernels/reduce.py sets both parameters.

The including shader defines the quad type T. SHARE is the type that a row's invocations exchange: T, or one lane
of it where all four are equal.
#}
#ifndef SHARE
#define SHARE T
#endif
shared SHARE partial[THREADS];

// The invocations of four rows are interleaved, so that neighbours read neighbouring quads of a pack.
// Shifts stand for divisions, as in a plan for many shapes `row_threads` is no constant.
int rows_abreast() { return min(THREADS >> findLSB(row_threads), 4); }
int thread_in_row() { return int(gl_LocalInvocationID.x) >> findLSB(rows_abreast()) & row_threads - 1; }
int row_number() {
    int abreast = rows_abreast();
    return (invocation() >> findLSB(abreast * row_threads)) * abreast + (invocation() & abreast - 1);
}

{% include "include/combine.glsl" %}

#define COMBINE_ROW(combine, value) COMBINE(combine, value, T, SHARE, row_threads, thread_in_row(), rows_abreast())
