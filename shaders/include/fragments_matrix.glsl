{# On cooperative matrices each invocation fills in and reads out its own elements; see compiler/fragments.py. #}
{% set shape = fragments.matrix %}
int worker() { return int(gl_SubgroupID); }
int thread() { return int(gl_SubgroupInvocationID); }

#define Left coopmat<float16_t, gl_ScopeSubgroup, {{ shape.m }}, {{ shape.k }}, gl_MatrixUseA>
#define Right coopmat<float16_t, gl_ScopeSubgroup, {{ shape.k }}, {{ shape.n }}, gl_MatrixUseB>
#define Sums coopmat<float, gl_ScopeSubgroup, {{ shape.m }}, {{ shape.n }}, gl_MatrixUseAccumulator>

#define Operand {{ "Left" if fragments.pixels_are_rows else "Right" }}

{% if fragments.staged %}
{% from "include/ownership.glsl" import thread_sum %}
#define FRAGMENT ({{ fragments.m }} * FRAGMENT_K)
shared float16_t staged[THREADS / {{ fragments.threads }} * FRAGMENT];

Operand operand(Inputs x) {
    int first = worker() * FRAGMENT + ({{ thread_sum(fragments.inputs.pixel_terms) }}) * FRAGMENT_K + {{ thread_sum(fragments.inputs.channel_terms) }};
    subgroupBarrier();
    [[unroll]] for (int n = 0; n < SLOTS * INPUT_QUADS; n++)
    [[unroll]] for (int i = 0; i < 4; i++)
        staged[first + SLOT_OFFSETS[n / INPUT_QUADS] * FRAGMENT_K + n % INPUT_QUADS * 4 + i] = unpackFloat2x16(x.quads[n][i / 2])[i % 2];
    subgroupBarrier();
    Operand matrix;
    coopMatLoad(matrix, staged, worker() * FRAGMENT, FRAGMENT_K,
        gl_CooperativeMatrixLayout{{ "Row" if fragments.pixels_are_rows else "Column" }}Major);
    return matrix;
}
{% else %}
Operand operand(Inputs x) {
    Operand matrix;
{% for slot, channel in fragments.inputs.elements %}
    matrix[{{ loop.index0 }}] = unpackFloat2x16(x.quads[{{ slot * fragments.inputs.quads + channel // 4 }}][{{ channel % 4 // 2 }}])[{{ channel % 2 }}];
{% endfor %}
    return matrix;
}
{% endif %}

Sums multiply_add(Operand x, Weights w, Sums sum) {
    {{ "Right" if fragments.pixels_are_rows else "Left" }} matrix;
{% for e in range(words * 8) %}
    matrix[{{ e }}] = unpackFloat2x16(w.words[{{ e // 8 }}][{{ e % 8 // 2 }}])[{{ e % 2 }}];
{% endfor %}
    return coopMatMulAdd({{ "x, matrix" if fragments.pixels_are_rows else "matrix, x" }}, sum);
}

T sum_quad(Sums sum, int quad) {
    T quads[SLOTS * SUM_QUADS];
{% for slot, channel in fragments.sums.elements %}
    quads[{{ slot * fragments.sums.quads + channel // 4 }}][{{ channel % 4 }}] = sum[{{ loop.index0 }}];
{% endfor %}
    return quads[quad];
}
