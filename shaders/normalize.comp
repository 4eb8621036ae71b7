{% extends "include/rows.glsl" %}
{% block row %}
{% if kind == "centred" %}
    FOLD_ROW(sum, SUM, T(0), x)
    T mean = sum / unseen(row_elements);
{% else %}
    T mean = T(0);
{% endif %}
    // A pass of its own: the mean of squares less the squared mean would cancel.
    FOLD_ROW(squares, SUM, T(0), (x - mean) * (x - mean))
    T factor = inversesqrt(squares / unseen(row_elements) + eps);
    MAP_ROW((x - mean) * factor)
{% endblock %}
