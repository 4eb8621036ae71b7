{% extends "include/window.glsl" %}
{% block combine %}
#define NOTHING T(unseen_zero())

T tap_factor(int p[RANK], int tap, int k) {
    int w[RANK] = ORIGIN;
    w[0] = p[0];
    w[1] = p[1];
{% for r in windows | reverse %}
    {% if r.axis == walk.stack_axis %}
    w[{{ r.axis }}] = k;
    {% else %}
    w[{{ r.axis }}] = modulo(tap, {{ r.kernel }});
    tap = divide(tap, {{ r.kernel }});
    {% endif %}
{% endfor %}
    return weight(AT(w));
}

T add_tap(T total, T value, T factor) { return {{ "fma(value, factor, total)" if T == "vec4" else "total + value * factor" }}; }
T complete(T total) { return total; }
{% endblock %}
