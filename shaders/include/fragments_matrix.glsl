{# On cooperative matrices each invocation fills in and reads out its own elements; see compiler/fragments.py. #}
{% set shape, int8 = fragments.matrix, element == "i8" %}
int worker() { return int(gl_SubgroupID); }
int thread() { return int(gl_SubgroupInvocationID); }

#define Left coopmat<{{ "int8_t" if int8 else "float16_t" }}, gl_ScopeSubgroup, {{ shape.m }}, {{ shape.k }}, gl_MatrixUseA>
#define Right coopmat<{{ "int8_t" if int8 else "float16_t" }}, gl_ScopeSubgroup, {{ shape.k }}, {{ shape.n }}, gl_MatrixUseB>
#define Sums coopmat<{{ "int" if int8 else "float16_t" if half_sums else "float" }}, gl_ScopeSubgroup, {{ shape.m }}, {{ shape.n }}, gl_MatrixUseAccumulator>
#define NO_SUMS Sums(0)

#define Operand {{ "Left" if fragments.pixels_are_rows else "Right" }}

{% if fragments.staged %}
#define FRAGMENT ({{ fragments.m }} * FRAGMENT_K)
#define PACKED {{ 4 if int8 else 1 }} // elements in one of the array's
shared {{ "uint" if int8 else "float16_t" }} staged[THREADS / {{ fragments.threads }} * FRAGMENT / PACKED];

Operand operand(Inputs x) {
    int first = worker() * FRAGMENT + ({{ thread_sum(fragments.inputs.pixel_terms) }}) * FRAGMENT_K + {{ thread_sum(fragments.inputs.channel_terms) }};
    subgroupBarrier();
    [[unroll]] for (int n = 0; n < SLOTS * INPUT_QUADS; n++)
    [[unroll]] for (int i = 0; i < 4; i += PACKED)
        staged[divide(first + SLOT_OFFSETS[n / INPUT_QUADS] * FRAGMENT_K + n % INPUT_QUADS * 4 + i, PACKED)] =
            {{ "x.quads[n]" if int8 else "unpackFloat2x16(x.quads[n][i / 2])[i % 2]" }};
    subgroupBarrier();
    Operand matrix;
    coopMatLoad(matrix, staged, worker() * FRAGMENT / PACKED, FRAGMENT_K / PACKED,
        gl_CooperativeMatrixLayout{{ "Row" if fragments.pixels_are_rows else "Column" }}Major);
    return matrix;
}
{% else %}
Operand operand(Inputs x) {
    Operand matrix;
{% for slot, channel in fragments.inputs.elements %}
    {% set quad = "x.quads[%d]" % (slot * fragments.inputs.quads + channel // 4) %}
    {% if int8 %}
    matrix[{{ loop.index0 }}] = int8_t(int({{ quad }}) >> {{ channel % 4 * 8 }});
    {% else %}
    matrix[{{ loop.index0 }}] = unpackFloat2x16({{ quad }}[{{ channel % 4 // 2 }}])[{{ channel % 2 }}];
    {% endif %}
{% endfor %}
    return matrix;
}
{% endif %}

Sums multiply_add(Operand x, Weights w, Sums sum) {
    {{ "Right" if fragments.pixels_are_rows else "Left" }} matrix;
{% for e in range(fragments.weight_elements) %}
    {% if int8 %}
    matrix[{{ e }}] = int8_t(int(w.words[{{ e // 16 }}][{{ e % 16 // 4 }}]) >> {{ e % 4 * 8 }});
    {% else %}
    matrix[{{ e }}] = unpackFloat2x16(w.words[{{ e // 8 }}][{{ e % 8 // 2 }}])[{{ e % 2 }}];
    {% endif %}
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
