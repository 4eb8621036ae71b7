{% extends "include/rows.glsl" %}
{% block row %}
{% if kind == "centred" %}
    MOMENTS_OF_ROW(mean, variance)
{% else %}
    T mean = T(0);
    FOLD_ROW(variance, SUM, T(0), x * x)
    variance /= unseen(row_elements);
{% endif %}
    T factor = inversesqrt(variance + eps);
    MAP_ROW((x - mean) * factor)
{% endblock %}
