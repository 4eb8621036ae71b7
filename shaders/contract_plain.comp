{# Without matrix units a fragment is one pixel by four channels, and belongs to one invocation. #}
{% extends "contract.glsl" %}
{% block fragments %}
int unit() { return int(gl_LocalInvocationID.x); }
int lane() { return 0; }

#define Sums T
Sums multiply_add(Inputs x, Weights w, Sums sum) { return multiply_add(x.quads[0], w, sum); }
T sum_quad(Sums sum, int quad) { return sum; }
{% endblock %}
