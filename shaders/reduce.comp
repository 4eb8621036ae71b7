{% extends "include/rows.glsl" %}
{% block row %}
{% if kind == "max" %}
    FOLD_ROW(total, max, T(-uintBitsToFloat(INFINITY_BITS)), x)
{% elif kind == "min" %}
    FOLD_ROW(total, min, T(uintBitsToFloat(INFINITY_BITS)), x)
{% elif kind == "prod" %}
    FOLD_ROW(total, PRODUCT, T(1), x)
{% elif kind == "variance" %}
    MOMENTS_OF_ROW(mean, total)
{% else %}
    FOLD_ROW(total, SUM, T(0), x)
{% endif %}
{% if kind == "mean" %}
    total /= unseen(row_elements);
{% endif %}
    locate_in_row(0, p);
    if (real_row && thread_in_row() == 0) store(AT(p), finish(AT(p), total));
{% endblock %}
