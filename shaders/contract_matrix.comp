{# On cooperative matrices each invocation fills in and reads out its own elements; see compiler/fragments.py. #}
{% extends "contract.glsl" %}
{% block fragments %}
{% set shape = fragments.matrix %}
int unit() { return int(gl_SubgroupID); }
int lane() { return int(gl_SubgroupInvocationID); }

#define Left coopmat<float16_t, gl_ScopeSubgroup, {{ shape.m }}, {{ shape.k }}, gl_MatrixUseA>
#define Right coopmat<float16_t, gl_ScopeSubgroup, {{ shape.k }}, {{ shape.n }}, gl_MatrixUseB>
#define Sums coopmat<float, gl_ScopeSubgroup, {{ shape.m }}, {{ shape.n }}, gl_MatrixUseAccumulator>

Sums multiply_add(Inputs x, Weights w, Sums sum) {
    Left left;
    Right right;
{% set x_side, w_side = ("left", "right") if fragments.pixels_are_rows else ("right", "left") %}
{% for slot, channel in fragments.inputs.elements %}
    {{ x_side }}[{{ loop.index0 }}] = unpackFloat2x16(x.quads[{{ slot * fragments.inputs.quads + channel // 4 }}][{{ channel % 4 // 2 }}])[{{ channel % 2 }}];
{% endfor %}
{% for e in range(words * 8) %}
    {{ w_side }}[{{ e }}] = unpackFloat2x16(w.words[{{ e // 8 }}][{{ e % 8 // 2 }}])[{{ e % 2 }}];
{% endfor %}
    return coopMatMulAdd(left, right, sum);
}

T sum_quad(Sums sum, int quad) {
    T quads[SLOTS * SUM_QUADS];
{% for slot, channel in fragments.sums.elements %}
    quads[{{ slot * fragments.sums.quads + channel // 4 }}][{{ channel % 4 }}] = sum[{{ loop.index0 }}];
{% endfor %}
    return quads[quad];
}
{% endblock %}
