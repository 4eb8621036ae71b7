{% extends "include/rows.glsl" %}
{% block row %}
    FOLD_ROW(largest, max, T(LOWEST), x)
    FOLD_ROW(sum, SUM, T(0), exp(x - largest))
    MAP_ROW(exp(x - largest) / sum)
{% endblock %}
